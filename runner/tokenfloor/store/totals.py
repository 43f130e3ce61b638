"""Running sums, kept beside the ledger and the outcomes so that a summary need not read either."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from typing import get_args

from tokenfloor.core.ledger import LedgerRow
from tokenfloor.core.results import Outcome
from tokenfloor.core.summary import IncompleteReplies, Replier
from tokenfloor.core.usage import ROLES

PICO = 10**12  # money is summed in whole picodollars


def of_row(row: LedgerRow) -> Counter[str]:
    """What a ledger row adds to the totals."""
    if row.role == "tool":  # its time keeps a conversation from the allowance, as a call's does
        answered = {
            "busy_ms": round(row.seconds * 1000),
            "tool:calls": 1,
            "tool:pico": pico(row.cost_usd or Decimal(0)),
        }
        return Counter(answered if row.status == "ok" else {f"status:{row.status}": 1})
    sums = Counter({f"status:{row.status}": 1, "waited_ms": round(row.waited_seconds * 1000)})
    if row.status == "ok":
        sums["busy_ms"] = round(row.seconds * 1000)
        sums.update({f"{row.role}:{name}": count for name, count in row.usage})
        sums[f"{row.role}:calls"] = 1
        if row.reported:
            sums["budgeted" if row.estimated else "reported"] = 1
        else:
            sums.update(estimated=int(row.usage_guessed), price_incomplete=int(row.price_incomplete))
        if row.cost_usd is not None and row.uncached_cost_usd is not None:
            sums["cache_saved_pico"] = pico(row.uncached_cost_usd - row.cost_usd)
        elif row.cost_usd is not None:  # the reply stated its cost, and the model has no listed price
            sums["cache_saving_unknown"] = 1
        sums.update({f"{row.role}:unpriced": 1} if row.cost_usd is None else {f"{row.role}:pico": pico(row.cost_usd)})
    return sums


def of_outcome(outcome: Outcome) -> Counter[str]:
    """What an outcome adds to the totals."""
    scores = [score.score for score in outcome.scores if score.score is not None]
    return Counter(
        {
            outcome.status: 1,
            **({of_arm(outcome.arm, outcome.status): 1} if outcome.arm else {}),
            "scored": len(scores),
            "unscored": len(outcome.scores) - len(scores),
            "unanswered": int(outcome.unanswered),
            "not_exercised": sum(not check.exercised for check in outcome.checks),
        }
    )


def of_arm(arm: str, status: str) -> str:
    """The name of the total that counts an arm's conversations with this status."""
    return f"arm:{status}:{arm}"


def of_replies(replier: Replier, kind: str) -> str:
    """The name of the total that counts incomplete replies. `kind` is a field of IncompleteReplies."""
    return f"replies:{replier}:{kind}"


def incomplete_replies(sums: Counter[str]) -> dict[Replier, IncompleteReplies]:
    counts = {
        replier: {kind: sums[of_replies(replier, kind)] for kind in IncompleteReplies.model_fields}
        for replier in get_args(Replier)
    }
    return {replier: IncompleteReplies(**kinds) for replier, kinds in counts.items() if any(kinds.values())}


def spent_pico(sums: Counter[str]) -> int:
    """What a run's answered calls have cost, as far as their prices are known."""
    return sum(sums[f"{role}:pico"] for role in (*ROLES, "tool"))


def pico(usd: Decimal) -> int:
    return round(usd * PICO)


def as_arguments(sums: Mapping[str, int]) -> dict[str, str]:
    return {name: str(amount) for name, amount in sums.items() if amount}


def tool_evidence_in(totals: Counter[str]) -> set[str]:
    """The totals that say what was seen of an own agent's tools: see runs/tool_evidence.py."""
    prefixes = ("answered:", "routed:", "tool_known:", "tools_reported:", "tools_listed:", "tools_unlisted:")
    return {name for name, count in totals.items() if count and name.startswith(prefixes)}
