"""The evaluators and presets that ship with tokenfloor."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from tokenfloor.core.record import Json, Record
from tokenfloor.grading.evaluators.prechecks import PRECHECKS
from tokenfloor.spec.documents import Location, SizeBudget, read_text
from tokenfloor.spec.evaluators import Definition, Tier, read_rubric_fields
from tokenfloor.spec.problems import Problems
from tokenfloor.spec.values import as_json
from tokenfloor.spec.yaml_reader import read_yaml

_FOLDER = Path(__file__).parent

Kind = Literal["code", "rubric", "hybrid", "composite", "python"]


class Evaluator(Record):
    """One evaluator: what kind it is, what it costs and what it needs."""

    key: str
    kind: Kind
    tier: Tier
    per: Literal["turn", "conversation", "run"]
    about: str = ""
    needs: tuple[str, ...] = ()  # a composite's are its parts'
    parts: dict[str, float] = Field(default={})  # with their weights
    definition: Definition | None = None  # of a rubric, a hybrid or a function

    @property
    def calls_a_model(self) -> bool:
        """Whether it calls a model itself. A composite does not, though its parts may."""
        return self.kind in ("rubric", "hybrid")


def defined(definition: Definition, hybrid: bool = False) -> Evaluator:
    """Make an evaluator of a rubric or a function."""
    return Evaluator(
        key=definition.key,
        kind="python" if definition.python else "hybrid" if hybrid else "rubric",
        tier=definition.tier,
        per=definition.per,
        about=definition.about,
        needs=tuple(definition.needs),
        definition=definition,
    )


@cache
def catalogue() -> Mapping[str, Evaluator]:
    """Load every built-in evaluator by key, including those that are only parts of composites."""
    problems = Problems()
    files = [read_rubric_fields(path, problems, SizeBudget()) for path in sorted(_FOLDER.glob("rubrics/*.yaml"))]
    rubrics = [problems.validate(Definition, fields) for fields in files]
    problems.raise_any()
    found = [defined(rubric, rubric.key in PRECHECKS) for rubric in rubrics if rubric]
    for section, same in (
        ("code", {"kind": "code", "tier": "trivial", "per": "conversation"}),
        ("run", {"kind": "code", "tier": "trivial", "per": "run"}),
        ("composites", {"kind": "composite", "per": "conversation"}),
    ):
        found += [Evaluator.model_validate({"key": key} | same | own) for key, own in _index()[section].items()]
    return {evaluator.key: evaluator for evaluator in sorted(found, key=lambda evaluator: evaluator.key)}


def listed() -> list[Evaluator]:
    """The built-in evaluators that are shown to users, without those that are only parts of composites."""
    return [evaluator for key, evaluator in catalogue().items() if key not in _index()["only_parts"]]


def presets() -> dict[str, dict[str, float]]:
    """Each preset's evaluators, with their weights."""
    return {name: dict(weights) for name, weights in _index()["presets"].items()}


@cache
def _index() -> Json:
    path = _FOLDER / "catalogue.yaml"
    return dict(as_json(read_yaml(read_text(path), Location(str(path), 1), Problems(), SizeBudget())))
