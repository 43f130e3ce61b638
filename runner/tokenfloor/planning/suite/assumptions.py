"""The figures that a suite's plan rests on, each with its origin, and `--set` over any of them."""

import math
from collections.abc import Sequence

from tokenfloor.core.errors import InputError
from tokenfloor.core.plan import Assumption, Source
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.typed_numbers import refuse_dotted_thousands, typed_number

MAX_VALUE = 10**12
UNTIL_A_RUN = "until a run measures it"
_COST_DRIVERS = (".output_tokens", ".calls_per_turn", ".prefix_tokens")


class Assumptions:
    """Records each figure as the plan takes it, and replaces those that `--set` names."""

    def __init__(self, overrides: Sequence[str], run_id: str | None) -> None:
        self._overrides = dict(map(_read, overrides))
        self._written = {name.strip(): text for name, _, text in (each.partition("=") for each in overrides)}
        self._run_id = run_id or ""
        self._taken: dict[str, dict[str | None, Assumption]] = {}
        self.arm: str | None = None  # whose figures are being taken

    def is_set(self, name: str) -> bool:
        return name in self._overrides

    def take(
        self, name: str, value: float, source: Source, detail: str = "", least: float = 0, most: float = MAX_VALUE
    ) -> float:
        """Records a figure and returns it, or its override, which must be from `least` to `most`."""
        if self.is_set(name):
            if name.endswith("_tokens"):
                self._require_clear_count(name)
            value, source, detail = self._overrides[name], "override", ""
            if not least <= value <= most:
                raise InputError(f"--set {name}: must be from {least:,} to {most:,}")
        shown = round(value) if value >= 100 or value == int(value) else float(f"{value:.3g}")
        detail = "; ".join(filter(None, [self._run_id, detail])) if source == "run" else detail
        self._taken.setdefault(name, {})[self.arm] = Assumption(name=name, value=shown, source=source, detail=detail)
        return value

    def take_int(self, name: str, value: int, source: Source, most: int = MAX_VALUE, detail: str = "") -> int:
        self._require_clear_count(name)
        if (taken := self.take(name, value, source, detail, 1, most)) != int(taken):
            raise InputError(f"--set {name}: must be a whole number")
        return int(taken)

    def _require_clear_count(self, name: str) -> None:
        try:
            refuse_dotted_thousands(self._written.get(name))
        except ValueError as error:
            raise InputError(f"--set {name}: {error}") from None

    def measured(
        self, name: str, found: float | None, default: float, why: str, least: float = 0, most: float = MAX_VALUE
    ) -> float:
        """The earlier run's figure, or else the default."""
        if found is None:
            return self.take(name, default, "default", why, least, most)
        return self.take(name, found, "run", "", least, most)

    @property
    def guessed(self) -> tuple[str, ...]:
        """The callers that no run has measured, in any arm."""
        unmeasured = (
            name.partition(".")[0]
            for name, by_arm in self._taken.items()
            if name.endswith(_COST_DRIVERS) and any(one.source == "default" for one in by_arm.values())
        )
        return tuple(dict.fromkeys(unmeasured))

    def listed(self) -> tuple[Assumption, ...]:
        """A figure on which the arms agree is listed once."""
        for name in self._overrides:
            if name not in self._taken:
                raise InputError(f"--set {name}: this plan has no such assumption{suggestion(name, self._taken)}")
        listed = []
        for name, by_arm in self._taken.items():
            if len(set(by_arm.values())) == 1:
                listed.append(next(iter(by_arm.values())))
            else:
                listed += [one.model_copy(update={"name": f"{name} ({arm})"}) for arm, one in by_arm.items()]
        return tuple(listed)


def _read(override: str) -> tuple[str, float]:
    name, _, written = override.partition("=")
    try:
        value = float(typed_number(written))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"--set {override[:80]}: write name=number, such as turns=24 or agent.output_tokens=400")
    return name.strip(), value
