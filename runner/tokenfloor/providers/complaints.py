"""The error in a reply's body, whichever provider's shape it has."""

from dataclasses import dataclass

from tokenfloor.core.record import Json
from tokenfloor.providers.documents import as_object, as_objects, as_text, parse

_MOST_CHARACTERS = 4000


@dataclass(frozen=True)
class Complaint:
    message: str
    labels: frozenset[str]  # its type, code, status and the like, in lower case
    parameter: str
    details: list[Json]

    def says(self, *phrases: str) -> bool:
        lower = self.message.lower()
        return any(phrase in lower for phrase in phrases)

    def labelled(self, *labels: str) -> bool:
        return not self.labels.isdisjoint(labels)


def read_complaint(body: bytes) -> Complaint:
    parsed = parse(body)
    document = as_object(next(iter(as_objects(parsed)), parsed))  # Gemini wraps its error in a list
    holder = next(iter(as_objects(document.get("choices"))), None) or as_object(document.get("response"))
    found = document.get("error") or holder.get("error")
    error = as_object(found) or document
    message = as_text(found) or as_text(error.get("message")) or as_text(error.get("Message"))
    if not message and (found or not holder):  # never quote a model's own words as an error
        message = as_text(error.get("detail")) or body[: 2 * _MOST_CHARACTERS].decode(errors="replace")
    details = as_objects(error.get("details")) or [as_object(error.get("details"))]
    labels = [error.get(name) for name in ("type", "code", "status")]
    labels += [detail.get(name) for detail in details for name in ("error_code", "reason")]
    return Complaint(
        message=message[:_MOST_CHARACTERS],
        labels=frozenset(str(label).lower() for label in labels if isinstance(label, str | int)),
        parameter=as_text(error.get("param")),
        details=details,
    )
