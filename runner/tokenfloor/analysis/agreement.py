"""Calibrates a judge: samples its scored turns for people to rate, measures their agreement, and stores the result."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import permutations, zip_longest
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Literal

import numpy as np

from tokenfloor.analysis.data import RunData
from tokenfloor.analysis.intervals import TAIL, Estimate, Values
from tokenfloor.core.errors import InputError
from tokenfloor.core.record import Record
from tokenfloor.core.transcript import Turn
from tokenfloor.spec.config import home
from tokenfloor.spec.problems import suggestion
from tokenfloor.spec.ratings import turn_id, verdict_id
from tokenfloor.store.files import read_versioned, replacing
from tokenfloor.store.manifest import Manifest

Pair = tuple[str, int, int]  # a scenario, and two scores for one of its turns

FORMAT_VERSION = 1
MAX_DISPUTES = 10
_BATCHES, _DRAWS = 16, 250
_SCORES = np.arange(1, 6)
_FIRST, _SECOND = np.repeat(_SCORES, 5), np.tile(_SCORES, 5)  # a table of pairs is a row of 25 counts
_GAP = _FIRST - _SECOND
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


class JudgeIdentity(Record):
    """The settings that identify a judge. A calibration holds only while none of them changes."""

    model: str  # the provider's name
    rubric: str
    temperature: float | None
    params: dict[str, object]
    one_pass: bool = False


@dataclass(frozen=True, slots=True)
class JudgedTurn:
    id: str
    conversation: str
    scenario: str
    number: int
    score: int
    reason: str


def judge_identity(manifest: Manifest, arm: str | None) -> JudgeIdentity | None:
    if (judge := manifest.suite.arm(arm).judge) is None:
        return None
    frozen = manifest.models.get(judge.model)
    name = frozen.name if frozen else judge.model
    return JudgeIdentity(model=name, **judge.model_dump(include={"rubric", "temperature", "params", "one_pass"}))


def judges_of(run: RunData, arm: str | None) -> tuple[JudgeIdentity, list[str | None]]:
    """The judge of one arm or of all, which must then have the same one, and the arms that it judged."""
    if arm is not None and arm not in run.arms:
        raise InputError(f"This run has no arm {arm!r}{suggestion(arm, run.manifest.suite.arms)}")
    judges = {name: found for name in ([arm] if arm else run.arms) if (found := judge_identity(run.manifest, name))}
    if not judges:
        raise InputError("This run had no judge, so there is nothing to calibrate.")
    instrument, *others = judges.values()
    if any(other != instrument for other in others):
        raise InputError(f"The arms have different judges. Choose one with --arm: {', '.join(map(str, judges))}")
    return instrument, [*judges]


def judged_turns(run: RunData, arm: str | None = None) -> tuple[JudgeIdentity, list[JudgedTurn]]:
    instrument, arms = judges_of(run, arm)
    return instrument, sorted(_scored(run, arms, instrument.rubric), key=lambda turn: turn.id)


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


def conversation_id(rubric: str, conversation: str, turns: Sequence[Turn]) -> str:
    """Likewise for a whole conversation."""
    return verdict_id(hashlib.sha256("".join(turn_ids(rubric, conversation, turns).values()).encode()).digest())


def _scored(run: RunData, arms: Sequence[str | None], rubric: str) -> Iterator[JudgedTurn]:
    outcomes = {outcome.conversation: outcome for outcome in run.outcomes if outcome.arm in arms}
    for transcript in run.transcripts():
        if outcome := outcomes.get(name := transcript.conversation):
            ids = turn_ids(rubric, name, transcript.turns)
            for given in outcome.scores:
                if given.turn in ids and given.score is not None and given.by == "judge":
                    yield JudgedTurn(ids[given.turn], name, outcome.scenario, given.turn, given.score, given.reason)


class SharedFamily(Record):
    """A role whose model is of the agent's family. They share blind spots, so their agreement proves less."""

    role: Literal["user", "judge"]
    model: str
    agent_model: str
    family: str | None  # None for one and the same model, of a family that is not known


def family_of(model: str) -> str | None:
    name = model.casefold()
    return next((f for f, words in _FAMILIES.items() if re.search(f"(?<![a-z0-9])({words})(?![a-z])", name)), None)


def shared_families(run: RunData) -> tuple[SharedFamily, ...]:
    found = []
    models = run.manifest.models
    for suite in run.manifest.suite.played():
        names = {role: models[name].name for role, name in suite.model_names().items() if name in models}
        if agent := names.pop("agent", None):
            family = family_of(agent)
            for role, model in names.items():
                if role != "agent" and (model == agent or (family and family == family_of(model))):
                    found.append(SharedFamily(role=role, model=model, agent_model=agent, family=family))
    return tuple(dict.fromkeys(found))


class Agreement(Record):
    pairs: int
    kappa: Estimate | None  # Cohen's, with quadratic weights; None when every score is the same
    exact: Estimate
    within_one: Estimate
    lean: Estimate  # the first score less the second


class Dispute(Record):
    id: str
    conversation: str
    turn: int
    judge: int
    reason: str
    raters: dict[str, int]


class AtScore(Record):
    turns: int
    raters_mean: float


class Calibration(Record):
    """How a judge's scores compare with people's ratings of the same turns."""

    at: datetime
    run_id: str
    judge_model: str
    turns: int
    with_judge: Agreement  # the judge against each rating
    among_raters: Agreement | None  # None when no turn has two ratings
    raters: dict[str, Agreement]  # the judge against each rater
    by_judge_score: dict[int, AtScore]
    disputes: tuple[Dispute, ...]  # the widest first
    ratings: dict[str, tuple[int, ...]]  # by a turn's id, so that another judge can be held to them

    def ratings_of(self, rubric: str, conversation: str, turns: Sequence[Turn]) -> dict[int, tuple[int, ...]]:
        """People's ratings of a conversation, by turn. Empty if they saw other words or another rubric."""
        ids = turn_ids(rubric, conversation, turns)
        return {number: self.ratings[name] for number, name in ids.items() if name in self.ratings}


def calibrate(
    turns: Iterable[JudgedTurn], ratings: Mapping[str, Mapping[str, int]], run_id: str, judge_model: str, at: datetime
) -> Calibration:
    """Compares the judge with `ratings`, which are keyed by turn id and then by rater, and are not empty."""
    rated = [(turn, dict(sorted(ratings[turn.id].items()))) for turn in turns if turn.id in ratings]
    by_rater: dict[str, list[Pair]] = defaultdict(list)
    by_score: dict[int, list[float]] = defaultdict(list)
    among: list[Pair] = []
    for turn, scores in rated:
        by_score[turn.score].append(fmean(scores.values()))
        among += [(turn.scenario, one, other) for one, other in permutations(scores.values(), 2)]
        for rater, score in scores.items():
            by_rater[rater].append((turn.scenario, turn.score, score))
    return Calibration(
        at=at,
        run_id=run_id,
        judge_model=judge_model,
        turns=len(rated),
        with_judge=agreement([pair for pairs in by_rater.values() for pair in pairs]),
        # Raters have no order, so each pair went in both ways round.
        among_raters=agreement(among).model_copy(update={"pairs": len(among) // 2}) if among else None,
        raters={rater: agreement(by_rater[rater]) for rater in sorted(by_rater)},
        by_judge_score={s: AtScore(turns=len(by_score[s]), raters_mean=fmean(by_score[s])) for s in sorted(by_score)},
        disputes=_disputes(rated),
        ratings={turn.id: tuple(scores.values()) for turn, scores in rated},
    )


def agreement(pairs: Sequence[Pair]) -> Agreement:
    """Measures agreement. Intervals are by Bayesian bootstrap over scenarios, whose turns are not independent.

    As for a pass rate, each end allows for one more scenario that pulls its way: otherwise a few turns in full
    agreement would have an interval of no width.
    """
    counted: dict[str, Values] = defaultdict(lambda: np.zeros(25))
    for (scenario, first, second), count in Counter(pairs).items():
        counted[scenario][5 * (first - 1) + second - 1] = count
    tables = np.array([counted[scenario] for scenario in sorted(counted)])
    observed, random = tables.sum(0), np.random.default_rng(0)
    drawn = np.concatenate([random.exponential(size=(_DRAWS, len(tables))) @ tables for _ in range(_BATCHES)])
    extra = random.exponential(size=(len(drawn), 1)) * len(pairs) / len(tables)
    reach = max(2, np.abs(_GAP[observed > 0]).max())

    def with_one_more(*gaps: int) -> Values:
        cells = np.isin(_GAP, gaps)
        return np.asarray(drawn + extra * cells / cells.sum())

    def bounded(value: Values, low: Values, high: Values) -> Estimate:
        middle, least, most = float(value), float(np.quantile(low, TAIL)), float(np.quantile(high, 1 - TAIL))
        return Estimate(value=middle, low=min(least, middle), high=max(most, middle), scenarios=len(tables))

    def mean(of: Values, lowering: Values, raising: Values) -> Estimate:
        return bounded(_mean(observed, of), _mean(lowering, of), _mean(raising, of))

    apart, alike = with_one_more(-reach, reach), with_one_more(0)
    varied = len({score for _, *scores in pairs for score in scores}) > 1
    return Agreement(
        pairs=len(pairs),
        kappa=bounded(_kappa(observed), _kappa(apart), _kappa(alike)) if varied else None,
        exact=mean(1.0 * (_GAP == 0), apart, alike),
        within_one=mean(1.0 * (np.abs(_GAP) <= 1), apart, alike),
        lean=mean(1.0 * _GAP, with_one_more(-reach), with_one_more(reach)),
    )


def _mean(tables: Values, of: Values) -> Values:
    return np.asarray(tables @ of / tables.sum(-1))


def _kappa(tables: Values) -> Values:
    first, second, squares, gap = (
        np.array([_FIRST, _SECOND, _FIRST**2 + _SECOND**2, _GAP**2]) @ tables.T / tables.sum(-1)
    )
    return np.asarray(1 - gap / (squares - 2 * first * second))


def _disputes(rated: Sequence[tuple[JudgedTurn, dict[str, int]]]) -> tuple[Dispute, ...]:
    def width(turn: JudgedTurn, scores: Mapping[str, int]) -> tuple[int, float]:
        given = [turn.score, *scores.values()]
        return max(given) - min(given), abs(turn.score - fmean(scores.values()))

    widest = sorted(rated, key=lambda each: width(*each), reverse=True)[:MAX_DISPUTES]
    return tuple(
        Dispute(id=t.id, conversation=t.conversation, turn=t.number, judge=t.score, reason=t.reason, raters=scores)
        for t, scores in widest
        if width(t, scores)[0]
    )


class _StoredCalibration(Record):
    format_version: int
    instrument: JudgeIdentity
    calibration: Calibration


def save_calibration(instrument: JudgeIdentity, calibration: Calibration) -> None:
    """Stores a judge's calibration. Raises NewerFormat rather than replace a later release's."""
    path = calibration_path(instrument)
    with suppress(OSError, ValueError):
        read_versioned(path, FORMAT_VERSION)
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    stored = _StoredCalibration(format_version=FORMAT_VERSION, instrument=instrument, calibration=calibration)
    with replacing(path) as file:
        print(stored.model_dump_json(indent=2), file=file)


def last_calibration(instrument: JudgeIdentity) -> Calibration | None:
    path = calibration_path(instrument)
    try:
        return _StoredCalibration.model_validate(read_versioned(path, FORMAT_VERSION)).calibration
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        raise InputError(f"{path} cannot be read as a calibration; remove it, or calibrate again") from None


def calibration_path(instrument: JudgeIdentity, suffix: str = "") -> Path:
    stated = json.dumps(instrument.model_dump(mode="json", exclude_defaults=True), sort_keys=True)  # as in format 1
    return home() / "calibrations" / f"{hashlib.sha256(stated.encode()).hexdigest()[:32]}{suffix}.json"
