import io
import random
from dataclasses import replace

import pytest

from tests.analysis.builders import graded, played, run_of
from tokenfloor.analysis.comparison import compare
from tokenfloor.analysis.sides import side_of
from tokenfloor.core.baseline import Tolerance
from tokenfloor.core.errors import InputError
from tokenfloor.core.results import Evaluations, scored
from tokenfloor.grading.evaluators import choose
from tokenfloor.reports.compare import comparisons_markdown, comparisons_view
from tokenfloor.reports.terminal import render_lines
from tokenfloor.spec.evaluators import Evaluators
from tokenfloor.store.manifest import Source

JUDGE = {"model": "m", "rubric": "Be fair."}


def compared(a, b, both=None, **of_b):
    return compare(side_of(run_of(a, "a", **both or {})), side_of(run_of(b, "b", **(both or {}) | of_b)), Tolerance())


def spending(seed, cost=1, seconds=1, scenarios=40, noise=0.1):
    rng = random.Random(seed)
    return [
        played(n, cost=cost * (1 + n) * rng.gauss(1, noise), tokens=100, seconds=[seconds * rng.gauss(1, noise)])
        for n in range(scenarios)
    ]


def test_one_version_can_be_cheaper_and_the_other_faster():
    a = [played(n, tokens=t, seconds=[ms / 1000]) for n, (t, ms) in enumerate([(120, 80), (90, 110), (150, 70)])]
    b = [played(n, tokens=t, seconds=[ms / 1000]) for n, (t, ms) in enumerate([(80, 140), (70, 130), (60, 160)])]
    found = compared(a, b)
    assert (found.verdict, found.cheaper, found.faster, found.cost_usd) == ("within noise", "b", "a", None)
    assert (3 * found.tokens.a, 3 * found.tokens.b) == (360, 210)
    assert (3 * found.latency_seconds.a, 3 * found.latency_seconds.b) == pytest.approx((0.26, 0.43))
    assert "could have missed any change" in "".join(comparisons_markdown([found]))


@pytest.mark.parametrize(("flips", "verdict", "status"), [(5, "within noise", 0), (6, "worse", 1)])
def test_six_scenarios_that_all_flip_one_way_are_beyond_noise(flips, verdict, status):
    found = compared(graded(*"P" * 40), graded(*"F" * flips, *"P" * (40 - flips)))
    assert (found.verdict, found.gate.exit_status, len(found.flipped)) == (verdict, status, flips)
    assert found.pass_rate.difference == -flips / 40


def test_an_improvement_is_better_and_passes():
    found = compared(graded(*"F" * 10), graded(*"P" * 10))
    assert (found.verdict, found.gate.result) == ("better", "passed")


@pytest.mark.parametrize(("change", "word"), [({"cost": 1.7}, "cost rose"), ({"seconds": 2}, "latency rose")])
def test_the_gate_fails_a_right_answer_that_is_costly_or_slow(change, word):
    gate = compared(spending(0), spending(1, **change)).gate
    assert gate.result == "failed" and word in gate.reasons[0]


def test_the_gate_fails_on_scores_alone_and_the_turn_is_shown():
    found = compared(*([played(n, scores=[5, last]) for n in range(20)] for last in (5, 3)))
    assert found.gate.reasons == ("the mean score fell from 5.00 to 4.00",)
    assert [change.verdict for change in found.score_by_turn.values()] == ["within noise", "worse"]


def test_the_gate_lets_through_what_is_certain_but_trivial():
    found = compared(spending(0, seconds=0.002, noise=0.001), spending(1, cost=1.02, seconds=0.01, noise=0.001))
    assert (found.cost_usd.verdict, found.latency_seconds.verdict, found.gate.result) == ("worse", "worse", "passed")


def test_the_gate_seldom_fails_on_noise():
    gates = (compared(*(spending(2 * n + m, scenarios=8, noise=0.25) for m in (0, 1))).gate for n in range(60))
    assert sum(gate.result != "passed" for gate in gates) <= 3


def test_a_new_price_list_is_not_the_agents_regression():
    found = compared(spending(0), spending(0, cost=2), price=2)
    assert (found.gate.result, found.cheaper) == ("passed", None)


@pytest.mark.parametrize(
    ("candidate", "run"),
    [
        (graded(*"PPPP"), {"state": "stopped"}),
        (graded(*"PPPE"), {}),
        (graded(*["PEE"] * 4), {"gate": {"max_errored": 1}}),
        (graded(*"EEEE"), {}),
        (graded(*"UUUU"), {}),
        (graded("P"), {}),
    ],
)
def test_an_incomplete_candidate_never_passes(candidate, run):
    assert compared(graded(*"PPPP"), candidate, **run).gate.exit_status == 3


@pytest.mark.parametrize(("key", "reasons"), [("violence", ("violence fell from 1.00 to 0.50",)), ("latency", ())])
def test_one_evaluators_fall_is_not_lost_in_the_weighted_score(key, reasons):
    selection = choose(Evaluators(include=["fluency", key], weights={"fluency": 24}))

    def side(score):
        results = {"fluency": scored(1, ""), key: scored(score, "")}
        found = Evaluations(fingerprint=selection.fingerprint, results=results, score=(24 + score) / 25)
        run = run_of(graded(*"P" * 40, evaluations=found))
        return side_of(replace(run, manifest=run.manifest.model_copy(update={"evaluators": selection})))

    found = compare(side(1), side(0.5), Tolerance())
    assert (found.evaluators_score.verdict, found.gate.reasons) == ("worse", reasons)  # by less than its tolerance


def test_a_candidate_whose_scores_were_lost_never_passes():
    found = compared(graded(*"PPPP", scores=(5, 5)), graded(*"PPPP", scores=(5, None)))
    assert found.gate.exit_status == 3 and "unscored" in found.gate.reasons[0]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"judge": JUDGE | {"rubric": "Be kind."}}, "The rubric differs"),
        ({"judge": JUDGE | {"from_turn": 5}}, "The judge differs"),
        ({"goal": "Another."}, "The scenarios differ"),
        ({"price": 2}, "The prices differ"),
    ],
)
def test_it_says_what_else_differs(change, said):
    assert compared(graded("P"), graded("P"), {"judge": JUDGE}).caveats == ()
    assert {c[: len(said)] for c in compared(graded("P"), graded("P"), {"judge": JUDGE}, **change).caveats} == {said}


def test_arms_and_repeats_are_chosen_by_name():
    run = run_of([*graded("PF", arm="x"), *graded("FP", arm="y")], arms={"x": {}, "y": {"judge": JUDGE}})
    found = compare(side_of(run, "x", 1), side_of(run, "y", 1))
    assert (found.b.name, found.pass_rate.difference) == ("run@y#1", -1)
    assert found.caveats[0].startswith("The judge differs")
    for wrong, said in (((), "Name one"), (("z",), "no arm 'z'"), (("x", 0), "no repeat 0")):
        with pytest.raises(InputError, match=said):
            side_of(run, *wrong)


def test_runs_with_no_scenario_in_common_are_refused():
    with pytest.raises(InputError, match="nothing to pair"):
        compared([played("x")], [played("y")])


def test_a_scenarios_name_stays_text():
    name = "`<b>[red]@all\u202e"
    found = compared([played(name)], [played(name, "F")])
    assert "- **Now fail**: `` 1 scenario: `<b>[red]@all\\u202e ``" in list(comparisons_markdown([found]))
    assert "`<b>[red]@all\\u202e" in "".join(render_lines(comparisons_view([found]), io.StringIO()))


def test_a_few_scenarios_that_break_for_good_fail_the_gate_and_are_named():
    found = compared(graded(*["PPPPP"] * 39, "PPFPF"), graded(*["FFFFF"] * 3, *["PPPPP"] * 36, "FFFFF"))
    assert (found.verdict, found.gate.exit_status) == ("worse", 1)
    assert found.pass_rate.on_scenarios_like_these == "within noise"
    assert [each.scenario for each in found.broken] == ["0", "1", "2"]
    assert "- **Now fail**: `1 scenario: 39`" in list(comparisons_markdown([found]))


def test_repeats_count_for_scores_too():
    a, b = ([played(n, repeat=r, scores=[s if n < 2 else 5]) for n in range(8) for r in range(1, 6)] for s in (5, 2))
    assert compared(a, b).gate.reasons == ("the mean score fell from 5.00 to 4.25",)


def test_the_gate_fails_a_slow_tail_that_the_mean_hides():
    a, b = ([played(n, seconds=[1 + n / 100] * 9 + [last]) for n in range(30)] for last in (1, 3))
    assert compared(a, b).gate.reasons == ("the agent's p95 latency rose by 134%",)


@pytest.mark.parametrize(("repeats", "later", "status"), [(1, "P", 3), (8, "P", 0), (1, "F", 1)])
def test_too_little_power_is_undecided(repeats, later, status):
    a, b = (side_of(run_of(graded(*[grade * repeats] * 40), name)) for name, grade in (("a", "P"), ("b", later)))
    assert compare(a, b, Tolerance(detect=0.1)).gate.exit_status == status


def test_a_reused_conversation_is_no_new_trial():
    a = graded(*["PF", "PP"] * 20)
    copied = compared(a, graded(*["PF", "PP"] * 20, reused_from="a"))
    assert (copied.resolution, copied.pass_rate.p_value) == (None, 1) and "Reused" in copied.caveats[0]
    assert "could have missed any change" in "".join(comparisons_markdown([copied]))
    assert compared(a, graded(*["FF"] * 40, reused_from="another")).verdict == "worse"


def with_manifest(run, **fields):
    return side_of(replace(run, manifest=run.manifest.model_copy(update=fields)))


def test_nor_is_it_one_beside_a_run_that_judged_it_again():
    judged = with_manifest(run_of(graded(*["PF"] * 40), "judged"), source=Source(run_id="a", seats=()))
    assert compare(judged, side_of(run_of(graded(*["PF"] * 40, reused_from="a"), "b"))).resolution is None


def test_playing_only_the_failures_again_shows_no_improvement():
    first = side_of(run_of(graded(*"F" * 20), "a"))
    again = run_of(graded(*"PF" * 10), "b")
    assert compare(first, side_of(again)).verdict == "better"
    chosen = with_manifest(again, failed_in="a")
    assert compare(first, chosen).verdict == compare(chosen, first).verdict == "within noise"
    assert "only what failed" in compare(first, chosen).caveats[0]
