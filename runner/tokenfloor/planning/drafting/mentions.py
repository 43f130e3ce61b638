"""A number with the words around it, and the rules that need no more than its own clause."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from math import ceil

from tokenfloor.planning.drafting import meanings as m
from tokenfloor.planning.drafting import vocabulary as v
from tokenfloor.planning.drafting.meanings import Meaning, Reading
from tokenfloor.planning.drafting.sentence import MARK, Numeral

PER = re.compile(
    rf"(?:(?:^ (?:a|an|each|every)|(?:^| )per|(?:^| )(?:for|in|on|with|from|of) (?:each|every)(?: of)?) |^ ?/ ?)"
    rf"(?:the |our )?(?!(?:{v.FUNCTION_WORD})\b|about|around|roughly|lasting|\w+ing\b)(?P<what>[\w{MARK}]+)"
)
PERIOD = "|".join(v.IN_A_MONTH)
HOW_OFTEN = re.compile(rf"\b(?:(?:every|each|a|per) ({PERIOD})|({'|'.join(v.PERIOD_OF)}))\b")
LIMIT = re.compile(
    r"[ -]?(?:(?P<short>[io]?tpm|rpm|tpd|rpd)\b|(?:(?P<side>input|output) )?(?P<unit>token|tok|request|req|api call)s?"
    r"(?: (?:per|a|an|each|every) | ?/ ?|-per-)(?P<period>sec|min|day)(?:ond|ute)?\b)"
)
FEW = 25  # more things than this are seldom handled in one conversation
UNKNOWN = "No rule says what this number counts."
TWO_WAYS = "This could mean more than one thing."
QUALIFIED = "The words around this number may change what it counts."


@dataclass(frozen=True)
class Step:
    """A tool that the agent calls, and the verb that says so."""

    number: int
    tool: str
    verb: str

    def meaning(self, name: str, value: Decimal) -> Meaning:
        return Meaning(f"{m.AGENT}.steps.{self.number}.{name}", value, self.tool)


@dataclass(frozen=True)
class Mention:
    """A number with the words around it in its clause."""

    numeral: Numeral
    value: Decimal
    before: str
    noun: str  # what it counts, with any words that describe that
    after: str  # the rest of the clause
    words: str
    step: Step | None  # the step that the clause describes
    answers: bool  # the clause's verb is one of answering

    def counts(self, nouns: str) -> bool:
        return bool(re.search(rf"\b(?:{nouns})s?$", self.noun))

    @property
    def clause(self) -> str:
        return f"{self.before}{MARK}{self.noun}{self.after}"

    @property
    def per(self) -> str:
        """The "day" of "500 chats a day", or the "language" of "20 chats in each language"."""
        found = PER.search(self.after)
        return found["what"] if found and MARK not in self.after[: found.start()] else ""

    @property
    def is_for_each(self) -> bool:
        """Whether this is a number for each of something else, as in "20 chats per language" or "20 chats in each"."""
        return bool(self.per or re.match(r"(?: (?:in|for|on|from|of))? (?:each|apiece)(?: one| of them)?$", self.after))

    @property
    def is_hedged(self) -> bool:
        """Whether the words next to the number make it a part, a change or a denial of something else."""
        before = re.search(rf"(?:{v.HEDGE_BEFORE})(?: [\w']+){{0,2}} ?$", self.before)
        return bool(before or re.search(v.HEDGE_AFTER, self.noun + " ".join(self.after.split(" ")[:3])))

    @property
    def counts_them(self) -> bool:
        return bool(re.search(r"\b(?:there are|we have|we've got) $", self.before)) and self.after == " of them"

    @property
    def agent_acts(self) -> bool:
        return bool(re.search(rf"^ ?(?:it|(?:the|our|my|an?|each) (?:[\w-]+ ){{0,2}}{v.AGENT}) ", self.before))

    def means(self, *fields: str, doubt: str = "") -> Reading:
        return Reading(self.words, [Meaning(field, self.value) for field in fields], doubt)

    def is_only(self, note: str) -> Reading:
        return Reading(self.words, note=note)


def read_aside(n: Mention) -> Reading | None:
    """Read a number that says nothing about the size of the suite."""
    if re.search(r"\b(?:temperature|temp|top[_-]?p)(?: of| is| at)? $", n.before) or n.counts("temperature"):
        return n.is_only("a sampling setting, which does not change the plan") if n.value <= 2 else None
    if re.search(r"\b(?:team|staff) of $", n.before):
        return n.is_only("the size of a team, which does not change the plan")
    is_scale = n.numeral.kind == "range" and min(n.numeral.values) <= 1 and n.noun in ("", " scale")
    if is_scale and re.search(rf"{v.JUDGE}|\bscale\b", n.clause):
        return n.is_only("a scale for scores, which does not change the plan")
    return None


def read_money(n: Mention) -> Reading:
    rest = n.noun + n.after
    in_dollars = not re.search("[€£]|euro|pound|cent", n.numeral.text)
    if re.match(rf" ?(?:per|/|a|for) ?(?:million|m\b|mtok|{MARK})", rest):
        is_million = re.search(r"million|1 ?m\b|[/ ]m\b|mtok", n.words.lower()) and MARK not in rest[:8]
        cues = {"cache_read": "cache", "input": r"\b(?:input|in$)", "output": r"\b(?:output|out$)"}
        parts = [part for part, cue in cues.items() if re.search(cue, n.clause)]
        is_clear = len(parts) == 1 and is_million and in_dollars and not re.search(v.JUDGE, n.clause)
        return n.means(*(m.PRICES[part] for part in parts or cues), doubt="" if is_clear else "Which price is this?")
    if re.search(r"\b(?:budget|spend|afford|(?:keep|stay)\w* (?:\w+ ){0,2}(?:under|below|within))", n.clause):
        return n.is_only("a budget to hold the bill against; it does not change the plan")
    return n.means(*(list(m.PRICES.values())[:2] if in_dollars else ()), doubt="Is this a model's price?")


def read_limit(n: Mention) -> Reading | None:
    """Read a rate limit, or the time that a run may take."""
    rest = n.noun + n.after
    if found := LIMIT.match(rest):
        short = found["short"] or ""
        side = found["side"] or {"i": "input", "o": "output"}.get(short[:1])
        unit = "tokens" if "tp" in short or (found["unit"] or "").startswith("tok") else "requests"
        period = "day" if short.endswith("d") or found["period"] == "day" else "minute"
        limit = f"limits.{f'{side}_' if side else ''}{unit}_per_{period}"
        is_traffic = period == "day" and not short and not re.search(r"limit|cap|allow|quota|max", n.clause)
        of_one_role = re.search(v.JUDGE, n.clause)
        n = replace(n, value=n.value * 60) if found["period"] == "sec" else n
        return n.means(limit, doubt="Is this a limit on the whole suite?" if is_traffic or of_one_role else "")
    if re.search(r"^ (?:\w+ )?(?:at a time|in parallel|in flight)|^ (?:concurrent|parallel|simultaneous)", rest):
        return n.means(m.IN_FLIGHT, doubt="" if n.counts("request|call") else TWO_WAYS)
    if found := re.match(r" ?(minute|min|hour)s?\b", rest):
        must_end = re.search(r"\b(?:finish\w*|done|complete\w*|results)\b.* (?:in|within|under|than) $", n.before)
        is_deadline = must_end and not re.search(rf"\b(?:each|every|{v.AGENT})\b", n.clause)
        minutes = Meaning(m.MINUTES, n.value * (60 if found[1] == "hour" else 1))
        return Reading(n.words, [minutes], "" if is_deadline else "Is this how long a whole run may take?")
    return None


def read_times(n: Mention) -> Reading | None:
    """Read "three times", "twice a week" and "40 runs a month"."""
    rest = n.noun + n.after
    is_times = n.numeral.text in ("once", "twice", "thrice") or re.match(r" times\b|x\b", rest)
    is_runs = n.counts("run|pr|pull request|release|deploy|deployment")
    if not (is_times or is_runs):
        return None
    if often := HOW_OFTEN.match(re.sub(r"^(?: times|x)? ?", "", n.after if is_runs else rest)):
        runs = Meaning(m.RUNS, round(n.value * v.IN_A_MONTH[often[1] or v.PERIOD_OF[often[2]]], 1))
        return Reading(n.words, [runs], TWO_WAYS if n.step or n.agent_acts else "")
    if n.step:
        calls = n.step.meaning("repeat", n.value)
        if is_times and n.step.tool in ("search", "fetch") and MARK not in n.before:
            return Reading(n.words, [calls])
        return Reading(n.words, [calls, Meaning(m.REPEATS, n.value)], TWO_WAYS)
    cue = r"^ ?(?:each |all )?$|\b(?:re-?)?(?:run|repeat|play|test)\w*\b"
    of_the_suite = re.search(cue, n.before) or re.match(r"(?: times)? each\b", rest) or n.counts("run")
    of_a_role = (
        n.agent_acts
        or re.search(rf"{v.JUDGE}|\b(?:retr[yi]|fail|flak|ask|running|code|script|command)", n.before)
        or HOW_OFTEN.search(rest)
    )
    is_clear = of_the_suite and not of_a_role and (is_times or n.counts("run"))
    return n.means(m.REPEATS, *(() if is_clear else (m.RUNS,)), doubt="" if is_clear else TWO_WAYS)


def read_suite_shape(n: Mention) -> Reading | None:
    """Read turns, repeats, arms and workers."""
    if n.counts(v.TURN) or re.match(rf"[ -]?(?:{v.TURN})\b", n.noun):
        is_rounds = "round" in n.noun and not re.search(v.CONVERSATION, n.clause)
        of_context = re.search(r"remember|keep|window|memory|history|within|escalat", n.before)
        if re.search(r"\b(?:keep|remember|see|send)\w* (?:\w+ ){0,2}(?:last|latest|recent) $", n.before):
            return n.means(m.WINDOW)
        if is_rounds:
            return n.means(m.TURNS, m.REPEATS, doubt=TWO_WAYS)
        return n.means(m.TURNS, doubt=QUALIFIED if of_context or re.search(rf"{v.JUDGE} ", n.before) else "")
    if (n.counts(v.REPEAT) and not n.step) or (n.counts("trie|attempt") and n.is_for_each and not n.agent_acts):
        return n.means(m.REPEATS)
    if n.before.endswith(("pass@", "pass^")):
        return n.means(m.REPEATS)
    if n.counts("shot") and n.value == 1:
        return n.is_only("one answer, which the agent gives in every turn anyway")
    if n.counts("worker"):
        return n.means(m.WORKERS)
    if n.counts(f"{v.ARM}|prompt") and not n.step:
        compared = re.search(r"\b(?:compar|test|tr[yi]|eval|across|on |a/b)|^ ?$", n.before)
        if n.counts(v.ARM) or (n.value <= 5 and "compar" in n.before):
            return n.means(m.ARMS, doubt="" if compared and n.value <= 10 and not n.agent_acts else TWO_WAYS)
        if n.value <= 5:
            return n.means(m.ARMS, m.SCENARIOS, doubt=TWO_WAYS)
    if n.counts("message|msg") and not n.step:
        if re.search(rf"^ {v.USER} |^ \w+ (?:from|by) (?:the |each )?{v.USER}\b", n.noun + n.after) and n.value <= FEW:
            return n.means(m.TURNS)
        meanings = [
            Meaning(m.TURNS, n.value),
            Meaning(m.TURNS, Decimal(ceil(n.value / 2))),
            Meaning(m.SCENARIOS, n.value),
        ]
        return Reading(n.words, meanings, "A turn is two messages: the user's, and the agent's reply.")
    if n.counts("question|follow-up") and not n.step:
        if re.search(r"\b(?:each|every)\b.* ask(?:s|ing)? (?:\w+ )?$", n.before) and n.counts("question"):
            return n.means(m.TURNS, doubt=TWO_WAYS if n.agent_acts else "")
        if re.fullmatch(f"{v.CONVERSATION}|{v.USER}|interview|call", n.per) and n.value <= FEW:
            return n.means(m.TURNS, doubt=TWO_WAYS if n.agent_acts else "")
        if n.per or re.match(r" each\b", n.after) or "ask" in n.before:
            return n.means(m.TURNS, m.SCENARIOS, doubt=TWO_WAYS)
    return None
