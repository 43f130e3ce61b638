"""Every Redis key that tokenfloor uses, apart from RQ's own."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

PREFIX = "tokenfloor:"  # with no version, or a later release would find no runs, and no spend against a month's cap

FORMAT = f"{PREFIX}format_version"  # string: that of all other keys; lua/check_format.lua sets and checks it
RUNS = f"{PREFIX}runs"  # sorted set: run id by creation time; an id leaves when its run has expired
COUNTERS = f"{PREFIX}counters"  # hash: sums for metrics, of bounded size; never expires, since they must not fall
WAKE_CHANNEL = f"{PREFIX}wake"  # carries the id of an account whose waiters should ask again

# The scripts in ratelimit/lua/ add an id to these, since only they know which account a credential leads to.
CREDENTIAL = f"{PREFIX}credential:"  # string: the account id; expires a month after its last use
ACCOUNT = f"{PREFIX}account:"  # MessagePack: pools and tickets; with :leases, :deadlines, :prefix:*; expires


def month_spend(fingerprint: str, at: datetime) -> str:
    """String: picodollars spent or held in a month, on a secret or a key's name. Expires two months after last use."""
    return f"{PREFIX}spend:{fingerprint}:{at:%Y-%m}"


def open_runs(queue: str) -> str:
    """Set: the runs that this queue's workers advance. A run leaves when it stops."""
    return f"{PREFIX}queue:{queue}:runs"


def news(queue: str) -> str:
    """A channel for this queue's workers: a run has opened, or jobs have been queued."""
    return f"{PREFIX}queue:{queue}:news"


def offer(digest: str) -> str:
    """JSON: what some standing workers can serve. Expires soon after the last of them."""
    return f"{PREFIX}offer:{digest}"


def tool_pace(fingerprint: str) -> str:
    """String: when a live tool's next call may go. Expires just after that."""
    return f"{PREFIX}tool:{fingerprint}"


def turn(trace_id: str) -> str:
    """Hash: the gateway that a proxy relays a deployed agent's calls to. Deleted when the turn ends, or after a day."""
    return f"{PREFIX}turn:{trace_id}"


def workers(queue: str) -> str:
    """Sorted set: "name:offer:capacity" by the time when that worker counts as dead. Expires with the last."""
    return f"{PREFIX}queue:{queue}:workers"


@dataclass(frozen=True)
class RunKeys:
    """The Redis keys of one run. Apart from the lock, none expires until the run has been archived."""

    run_id: str

    @property
    def run(self) -> str:
        """Hash: state, reason, queue, priority and the clock."""
        return f"{PREFIX}run:{self.run_id}"

    @property
    def manifest(self) -> str:
        """Hash: "run" is the manifest and "token" its token; "N" is a scenario, and "recorded:N" turns to grade."""
        return f"{self.run}:manifest"

    @property
    def waiting(self) -> str:
        """List: the conversations that are not on the queue yet."""
        return f"{self.run}:waiting"

    @property
    def released(self) -> str:
        """Sorted set: "conversation:epoch" of those queued or playing, by the time when they count as lost."""
        return f"{self.run}:released"

    @property
    def epochs(self) -> str:
        """Hash: each conversation's epoch. Only the holder of the current one may reserve or journal."""
        return f"{self.run}:epochs"

    @property
    def outcomes(self) -> str:
        """Hash: each finished conversation's outcome."""
        return f"{self.run}:outcomes"

    @property
    def ledger(self) -> str:
        """List: the row of each attempt that has ended."""
        return f"{self.run}:ledger"

    @property
    def attempts(self) -> str:
        """Set: the attempts in the ledger, so that none is entered twice."""
        return f"{self.run}:attempts"

    @property
    def stakes(self) -> str:
        """Hash: the cost reserved for each attempt that was granted and has not ended."""
        return f"{self.run}:stakes"

    @property
    def placements(self) -> str:
        """Hash: how many conversations each key has been given, and under "dead:KEY:MODEL", why it takes no more."""
        return f"{self.run}:placements"

    @property
    def unanswered(self) -> str:
        """Hash: the row of each attempt that was granted and has not ended."""
        return f"{self.run}:unanswered"

    @property
    def totals(self) -> str:
        """Hash: running sums of the ledger and the outcomes."""
        return f"{self.run}:totals"

    @property
    def draws(self) -> str:
        """Hash: what the run was charged on each meter. "?NAME" describes the meter; "~NAME" is what caching saved."""
        return f"{self.run}:draws"

    @property
    def notices(self) -> str:
        """Hash: things to tell the user, by topic."""
        return f"{self.run}:notices"

    @property
    def workarounds(self) -> str:
        """List: the key, model and name of each workaround that the run has adopted, oldest first."""
        return f"{self.run}:workarounds"

    @property
    def output_caps(self) -> str:
        """Hash: for each role and model with no stated `max_tokens`, the cap that its replies have needed."""
        return f"{self.run}:output_caps"

    @property
    def lock(self) -> str:
        """String: the id of the command that is starting or running the run. Expires in seconds unless renewed."""
        return f"{self.run}:driver"

    @property
    def deleted(self) -> str:
        """String: the run was deleted, so a reply that comes late must not write its keys again. Expires in a week."""
        return f"{self.run}:deleted"

    def conversation(self, number: int | str) -> str:
        """Hash: finished turns, scores, journalled replies and the holder."""
        return f"{self.run}:conversation:{number}"

    @cached_property
    def for_scripts(self) -> dict[str, str]:
        """The keys that Lua scripts get as `args.keys`. They add a number to `conversation`."""
        return {part: getattr(self, part) for part in (*_PARTS, "deleted")} | {"conversation": self.conversation("")}

    def all(self, conversations: int) -> list[str]:
        parts = (*_PARTS, "manifest", "notices", "workarounds", "output_caps")
        return [*(getattr(self, part) for part in parts), *map(self.conversation, range(conversations))]


_PARTS = "run waiting released epochs outcomes ledger attempts placements stakes unanswered totals draws".split()  # noqa: SIM905
