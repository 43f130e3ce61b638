"""The turns that a judge has scored, and a sample of them for people to score."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from random import Random
from typing import Literal

from tokenfloor.analysis.data import RunData
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.transcript import Turn
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.ratings import turn_id
from tokenfloor.store.manifest import Manifest

_FAMILIES = {
    "Claude": "claude|opus|sonnet|haiku",
    "GPT": "gpt|chatgpt|codex|o[1-9](?![0-9])",
    "Gemini": "gemini|gemma",
    "DeepSeek": "deepseek",
    "Llama": "llama|codellama",
    "Mistral": "mi[sx]tral|ministral|magistral|codestral|devstral",
    "Qwen": "qwen|qwq",
    "Grok": "grok",
    "Command": "command",
    "Nova": "nova",
    "Phi": "phi",
    "Kimi": "kimi",
    "GLM": "glm",
}


class Instrument(Record):
    """The settings that identify a judge. A calibration holds only while none of them changes."""

    model: str  # the provider's name
    rubric: str
    temperature: float | None
    params: dict[str, object]


@dataclass(frozen=True, slots=True)
class JudgedTurn:
    id: str
    conversation: str
    scenario: str
    number: int
    score: int
    reason: str


def instrument_of(manifest: Manifest, arm: str | None) -> Instrument | None:
    if (judge := manifest.suite.arm(arm).judge) is None:
        return None
    frozen = manifest.models.get(judge.model)
    name = frozen.name if frozen else judge.model
    return Instrument(model=name, rubric=judge.rubric, temperature=judge.temperature, params=judge.params)


def judged_turns(run: RunData, arm: str | None = None) -> tuple[Instrument, list[JudgedTurn]]:
    """The judge and the turns it scored, in one arm or in all, which must then have the same judge."""
    if arm is not None and arm not in run.arms:
        raise InputError(f"This run has no arm {arm!r}{suggestion(arm, run.manifest.suite.arms)}")
    judges = {name: found for name in ([arm] if arm else run.arms) if (found := instrument_of(run.manifest, name))}
    if not judges:
        raise InputError("This run had no judge, so there is nothing to calibrate.")
    instrument, *others = judges.values()
    if any(other != instrument for other in others):
        raise InputError(f"The arms have different judges. Choose one with --arm: {', '.join(map(str, judges))}")
    if not (turns := sorted(_scored(run, [*judges], instrument.rubric), key=lambda turn: turn.id)):
        raise InputError("The judge scored no turn of this run, so there is nothing to calibrate.")
    return instrument, turns


def sample(turns: Sequence[JudgedTurn], size: int, seed: int) -> list[JudgedTurn]:
    """Picks turns spread evenly over the scores and the scenarios, in random order."""
    random = Random(seed)
    groups: dict[int, dict[str, list[JudgedTurn]]] = defaultdict(lambda: defaultdict(list))
    for turn in random.sample(turns, len(turns)):
        groups[turn.score][turn.scenario].append(turn)
    chosen = _interleaved([_interleaved([*of_score.values()]) for of_score in groups.values()])[:size]
    random.shuffle(chosen)
    return chosen


def _interleaved(groups: Sequence[Sequence[JudgedTurn]]) -> list[JudgedTurn]:
    return [turn for one_of_each in zip_longest(*groups) for turn in one_of_each if turn]


def turn_ids(rubric: str, conversation: str, turns: Sequence[Turn]) -> dict[int, str]:
    """Hashes what a rater sees at each turn, so that a sheet fits no run with other words or another rubric."""
    digest, ids = hashlib.sha256(f"{rubric}\0{conversation}".encode()), {}
    for turn in turns:
        calls = [(call.name, call.arguments) for call in turn.tool_calls]
        digest.update(ascii((turn.user, [message.text for message in turn.messages], calls)).encode())
        ids[turn.number] = turn_id(digest.digest())
    return ids


def _scored(run: RunData, arms: Sequence[str | None], rubric: str) -> Iterator[JudgedTurn]:
    outcomes = {outcome.conversation: outcome for outcome in run.outcomes if outcome.arm in arms}
    for transcript in run.transcripts():
        if outcome := outcomes.get(name := transcript.conversation):
            ids = turn_ids(rubric, name, transcript.turns)
            for given in outcome.scores:
                if given.turn in ids and given.score is not None and given.by == "judge":
                    yield JudgedTurn(ids[given.turn], name, outcome.scenario, given.turn, given.score, given.reason)


class Kinship(Record):
    """A role whose model is of the agent's family. They share blind spots, so their agreement proves less."""

    role: Literal["user", "judge"]
    model: str
    agent_model: str
    family: str | None  # None for one and the same model, of a family that is not known


def family_of(model: str) -> str | None:
    name = model.casefold()
    return next((f for f, words in _FAMILIES.items() if re.search(f"(?<![a-z0-9])({words})(?![a-z])", name)), None)


def kinships(run: RunData) -> tuple[Kinship, ...]:
    found = []
    models = run.manifest.models
    for suite in run.manifest.suite.played():
        names = {role: models[name].name for role, name in suite.model_names().items() if name in models}
        if agent := names.pop("agent", None):
            family = family_of(agent)
            for role, model in names.items():
                if role != "agent" and (model == agent or (family and family == family_of(model))):
                    found.append(Kinship(role=role, model=model, agent_model=agent, family=family))
    return tuple(dict.fromkeys(found))
