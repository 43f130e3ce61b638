"""The error in a reply's body, whichever provider's shape it has."""

from dataclasses import dataclass

from tokenfloor.core.record import Json
from tokenfloor.providers.parsing import as_object, as_objects, as_text, parse, serialise

_MAX_CHARACTERS = 4000


@dataclass(frozen=True)
class ProviderError:
    message: str
    labels: frozenset[str]  # its type, code, status and the like, in lower case
    parameter: str
    details: list[Json]
    generation: str  # what the model wrote, where the error is that it could not be parsed

    def says(self, *phrases: str) -> bool:
        lower = self.message.lower()
        return any(phrase in lower for phrase in phrases)

    def labelled(self, *labels: str) -> bool:
        return not self.labels.isdisjoint(labels)


def read_provider_error(body: bytes) -> ProviderError:
    """OpenRouter says only "Provider returned error", and puts that provider's own error in `metadata.raw`."""
    outer, raw = _read(body)
    if not raw:
        return outer
    inner, _ = _read(raw.encode() if isinstance(raw, str) else serialise(raw))
    return ProviderError(
        message=f"{outer.message}: {inner.message}"[:_MAX_CHARACTERS],
        labels=outer.labels | {label for label in inner.labels if not label.isdigit()},
        parameter=outer.parameter or inner.parameter,
        details=outer.details + inner.details,
        generation=outer.generation or inner.generation,
    )


def _read(body: bytes) -> tuple[ProviderError, object]:
    parsed = parse(body)
    document = as_object(next(iter(as_objects(parsed)), parsed))  # Gemini wraps its error in a list
    holder = next(iter(as_objects(document.get("choices"))), None) or as_object(document.get("response"))
    found = document.get("error") or holder.get("error")
    error = as_object(found) or document
    message = as_text(found) or as_text(error.get("message")) or as_text(error.get("Message"))
    if not message and (found or not holder):  # never quote a model's own words as an error
        message = as_text(error.get("detail")) or body[: 2 * _MAX_CHARACTERS].decode(errors="replace")
    details = as_objects(error.get("details")) or [as_object(error.get("details"))]
    metadata = as_object(error.get("metadata"))
    labels = [error.get(name) for name in ("type", "code", "status", "status_code")]
    labels += [detail.get(name) for detail in (*details, metadata) for name in ("error_code", "reason")]
    read = ProviderError(
        message=message[:_MAX_CHARACTERS],
        labels=frozenset(str(label).lower() for label in labels if isinstance(label, str | int)),
        parameter=as_text(error.get("param")),
        details=details,
        generation=as_text(error.get("failed_generation")),
    )
    return read, metadata.get("raw")
