"""Keys and their allowances, for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from tokenfloor.core.key_facts import KeyFacts, ModelLimits
from tokenfloor.reports.screen import labelled
from tokenfloor.reports.wording import dollars, one_line


def keys_view(keys: Sequence[KeyFacts]) -> RenderableType:
    parts: list[RenderableType] = []
    for facts in keys:
        rows = labelled()
        for label, text in _rows(facts):
            rows.add_row(label, one_line(text))
        parts += [Text.assemble((one_line(facts.key), "bold"), f" ({facts.provider}, {facts.base_url})"), rows, ""]
    if not any(facts.probe or facts.organisation for facts in keys):
        parts.append("`tokenfloor keys probe` asks the provider for the real limits, with one tiny call on each key.")
    return Group(*parts)


def _rows(facts: KeyFacts) -> Iterator[tuple[str, str]]:
    yield "Secret", facts.secret
    if facts.probe:
        yield "Probe", facts.probe.error or f"answered on {facts.probe.model}, for {dollars(facts.probe.cost_usd)}"
    if facts.organisation:
        yield "Account", facts.organisation
    elif facts.probe and not facts.probe.error:
        yield "Account", "The provider does not say. If this key shares another's allowance, state that with `shares`."
    if facts.shares_with:
        yield "Shared", f"with {', '.join(facts.shares_with)}: together they are no faster than one"
    if facts.held_to:
        yield "Held to", ", ".join(figure(name, limit) for name, limit in facts.held_to.items())
    for index, model in enumerate(facts.models):
        yield "" if index else "Limits", f"{model.model}: {_limits(model)}"


def _limits(model: ModelLimits) -> str:
    parts = []
    for name, limit in (model.stated | model.found).items():
        stated = model.stated.get(name, limit)
        source = "config" if name not in model.found else "provider"
        parts.append(f"{figure(name, limit)} ({source}{f', but the config says {stated:,}' * (stated != limit)})")
    return ", ".join(parts) or "not known yet"


def figure(name: str, limit: int) -> str:
    return f"{limit:,} {name.replace('max_in_flight', 'calls at once').replace('_per_', ' a ').replace('_', ' ')}"
