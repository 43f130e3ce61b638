"""Says what each number in a sentence means.

A number is taken only if a rule knows the words around it, and nothing nearby qualifies it. Every other number
becomes a question, so a gap in these rules costs the user an answer and not a wrong bill.
"""

import re
from dataclasses import replace
from decimal import Decimal

from tokenfloor.planning.drafting import meanings as m
from tokenfloor.planning.drafting import vocabulary as v
from tokenfloor.planning.drafting.combinations import (
    add_kinds_of_scenario,
    doubt_steps_of_long_conversations,
    multiply_groups,
    without_conflicts,
)
from tokenfloor.planning.drafting.meanings import Meaning, Reading
from tokenfloor.planning.drafting.mentions import (
    FEW,
    HOW_OFTEN,
    LIMIT,
    PER,
    PERIOD,
    QUALIFIED,
    TWO_WAYS,
    UNKNOWN,
    Mention,
    Step,
    read_aside,
    read_limit,
    read_money,
    read_suite_shape,
    read_times,
)
from tokenfloor.planning.drafting.sentence import LISTED_KINDS, MARK, Sentence

ONCE_FOR_EACH = "Is the suite played once for each?"

_VERBS = "|".join(f"(?P<{tool}>{verbs})" for tool, (verbs, _) in v.TOOLS.items())
_VERB = re.compile(rf"{v.BEFORE_A_VERB}\b(?P<verb>(?:(?P<answer>{v.ANSWERING})|{_VERBS})(?:e|e?s|ing)?)\b")
_OF_THE_SUITE = re.compile(
    rf"\b(?:{v.AGENT}|suite|them|it|everything|(?:{v.CONVERSATION}|{v.TURN}|{v.ARM}|prompt)s?)\b"
)
_NOUN_PHRASE = re.compile(rf"(?: {MARK}[ -]\w+(?= \w))?(?:[ -]?\b(?!(?:{v.FUNCTION_WORD})\b(?!-))[a-z][\w'-]*){{0,4}}")


class Reader:
    """Reads a sentence into `readings`, the agent's `steps`, and the clauses left `unread`."""

    def __init__(self, sentence: Sentence) -> None:
        self._sentence, self._text = sentence, sentence.masked
        self.steps: list[Step] = []
        self.unread: list[str] = []
        mentions = [mention for span in sentence.clauses for mention in self._mentions(*span)]
        self._suite_is_counted = any(n.counts(v.CONVERSATION) and n.noun[:1] == " " for n in mentions)
        pairs = [(n, read_aside(n) or self._checked(n, self._read(n))) for n in mentions]
        multiply_groups(pairs)
        add_kinds_of_scenario(pairs, self._text)
        doubt_steps_of_long_conversations(pairs)
        readings = [reading for _, reading in pairs]
        self.readings = without_conflicts(readings + self._how_often(readings) + self._named_variants(pairs))

    def role(self, pattern: str) -> str | None:
        """Return the words that ask for a judge or a simulated user, if any do."""
        found = re.search(pattern, self._text)
        wanted = found and not re.search(v.DENIED, self._text[: found.start()])
        return self._sentence.words(*found.span()) if found and wanted else None

    def _mentions(self, start: int, end: int) -> list[Mention]:
        clause = self._text[start:end]
        verb = _VERB.search(clause)
        step = self._step(verb, clause, is_first=start == 0) if verb else None
        mentions = []
        for numeral in (numeral for numeral in self._sentence.numerals if start <= numeral.at < end):
            before, rest = self._text[start : numeral.at], self._text[numeral.at + 1 : end]
            noun = "" if numeral.kind in ("model", "label") else _noun(rest)
            shown = found[0] if (found := LIMIT.match(rest) or re.match(r" times\b", rest)) else noun
            if per := PER.match(rest[len(shown) :]):
                shown += per[0]
            words = self._sentence.words(numeral.at, numeral.at + 1 + len(shown))
            if not rest and (label := re.search(r"([a-z][\w ]*?) ?[:=] ?$", before)):  # "turns: 8"
                noun = rest = f" {label[1]}"
                words, before = self._sentence.words(start + label.start(), end), before[: label.start()]
            value = max(numeral.values, default=Decimal(1))
            answers = bool(verb and verb["answer"])
            mention = Mention(numeral, value, before, noun, rest[len(noun) :], words, step, answers)
            if tool := next((tool for tool, nouns in v.TOOL_CALLS.items() if mention.counts(nouns)), None):
                mention = replace(mention, step=step if step and step.tool == tool else self._add(tool, words))
            elif not verb and not before.strip() and self._continues_a_list(mention, start):
                mention = replace(mention, step=self._add(self.steps[-1].tool, self.steps[-1].verb))
            mentions.append(mention)
        known = f"{v.TESTING}|{v.JUDGE}|{v.SIMULATED_USER}|{HOW_OFTEN.pattern}"
        if not (mentions or step or (verb and verb["answer"]) or re.search(known, clause)):
            self.unread.append(self._sentence.words(start, end))
        return mentions

    def _step(self, verb: re.Match[str], clause: str, is_first: bool) -> Step | None:
        tool, rest = next((tool for tool in v.TOOLS if verb[tool]), None), clause[verb.end() :]
        if not tool or re.match(rf" (?:{v.AGENT}|(?:{v.CONVERSATION})s?)\b", rest):  # "test cases"
            return None
        if re.match("run|test|execut|compar|check|creat|schedul", verb["verb"]):
            by_agent = re.search(rf"\b{v.AGENT} (?:\w+ )?$", clause[: verb.start("verb")])
            by_user = verb["verb"].startswith("test") or _OF_THE_SUITE.search(rest) or HOW_OFTEN.search(rest)
            by_user = by_user or (verb["verb"] == "run" and (is_first or re.search(r"\b(?:we|i)\b", clause)))
            by_user = by_user or re.match(rf" (?:each|all|every|{MARK}(?: times|x|$))", rest)
            if (by_user and not by_agent) or any(re.search(nouns, rest) for nouns in v.TOOL_CALLS.values()):
                return None
        return self._add(tool, verb["verb"])

    def _add(self, tool: str, verb: str) -> Step:
        self.steps.append(Step(len(self.steps) + 1, tool, verb))
        return self.steps[-1]

    def _continues_a_list(self, n: Mention, start: int) -> bool:
        """Whether this is the second part of "read ten contracts and five invoices"."""
        known = f"{v.CONVERSATION}|{v.PARTICIPANT}|{v.TURN}|{v.REPEAT}|{v.ARM}|{v.UNIT}|run|worker|token|word|page"
        plain = n.numeral.kind == "plain" and n.noun.endswith("s") and not LIMIT.match(n.noun + n.after)
        if not (self.steps and plain) or n.counts(f"{known}|judge|message|request|call|language"):
            return False
        return bool(re.search(rf"{re.escape(self.steps[-1].verb)} {MARK}[^.;,]* and $", self._text[:start]))

    def _read(self, n: Mention) -> Reading:
        match n.numeral.kind:
            case "model":
                return n.is_only("a model's name, not a quantity; the draft does not look up its price")
            case "label":
                return n.is_only("not a quantity")
            case "money":
                return read_money(n)
            case "percent":
                is_target = re.search(r"\b(?:pass\w*|accura\w+|correct\w*)\b", n.clause)
                if is_target and not re.search(r"re-?run|repeat|retr|only|sampl|judg", n.clause):
                    return n.is_only("a target for the results, which does not change the bill")
                return n.means(doubt="A draft cannot apply a percentage. Give the number that it comes to.")
            case "unreadable":
                return n.means(doubt="This is not written as a number that the rules can read.")
        if re.fullmatch("(19|20)[0-9]{2}", n.numeral.text) and re.search(r"\b(?:the|in|since|from|our) $", n.before):
            may_count = n.counts(f"{v.CONVERSATION}|{v.PARTICIPANT}") or (n.noun.endswith("s") and n.value % 50 == 0)
            return n.means(m.SCENARIOS, doubt=TWO_WAYS) if may_count else n.is_only("a year, not a quantity")
        return read_limit(n) or read_times(n) or self._size(n) or read_suite_shape(n) or self._things(n)

    def _size(self, n: Mention) -> Reading | None:
        """Read a length in tokens, words or pages."""
        found = re.match(r"[ -](?:(input|output) )?(token|word|page)s?\b", n.noun)
        if not found or (n.step and n.step.tool == "fetch" and n.noun == " pages" and MARK not in n.before):
            return None
        tokens = Decimal(round(n.value * v.TOKENS_IN[found[2]]))
        step = n.step
        if not step and not n.answers and re.match(r" ?(?:each|they|about|around|roughly|§)", n.clause) and self.steps:
            step = self.steps[-1] if len(self.steps) == 1 else None  # "read five leases, each 20 pages long"
        nouns = {m.ANSWER: v.ANSWER_NOUN, m.INSTRUCTIONS: v.INSTRUCTION_NOUN, m.QUERY: v.QUERY_NOUN}
        named = [field for field, noun in nouns.items() if re.search(noun, n.clause)]
        describes_product = n.noun[0] == "-" or n.noun != found[0]
        if (
            describes_product
            and (n.answers or " into " in n.before)
            and not re.search(r" (?:to|about|on|of) ", n.before)
        ):
            named = [m.ANSWER]
        elif n.answers:
            named = [m.ANSWER] if MARK not in n.before and set(named) <= {m.ANSWER} else list(nouns)
        elif step:
            as_product = re.search(rf"\b(?:in|to|into|as|under) (?:\w+ )?$|{v.PRODUCT}", n.before)
            named = [*named, "", *([m.ANSWER] if as_product else [])]
        meanings = [
            step.meaning("result_tokens", tokens) if step and not field else Meaning(field, tokens)
            for field in dict.fromkeys(named or nouns)
        ]
        of_more = re.search(rf"{v.WHOLE}|\b(?:{v.CONVERSATION})s? (?:is|are|of|has|uses|takes)\b", n.clause)
        is_a_cap = re.search(r"\b(?:max\w*|cap\w*|limit\w*|window)\b", n.clause)  # which is not a mean
        unclear = len(meanings) > 1 or of_more or is_a_cap or found[1] == "input" or re.search(v.JUDGE, n.clause)
        return Reading(n.words, meanings, TWO_WAYS if unclear else "")

    def _things(self, n: Mention) -> Reading:
        """Read a count of things, which are either the scenarios or what the agent handles within one."""
        calls = [n.step.meaning("repeat", n.value)] if n.step else []
        either = Reading(n.words, [Meaning(m.SCENARIOS, n.value), *calls], TWO_WAYS)
        if n.counts("|".join(v.TOOL_CALLS.values())):
            return Reading(n.words, calls)
        if n.value == 1 and (n.answers or n.before.endswith("into ")) and n.numeral.kind == "plain":
            return n.is_only("one answer, which the agent gives in every turn anyway")
        if n.noun == " n" or re.match(r"-(?:case|scenario|question|conversation|test) \w", n.noun):
            return n.means(m.SCENARIOS)
        if self._is_one_for_each_scenario(n):
            return n.means(m.SCENARIOS)
        if not n.noun or n.noun[0] == "-" or n.counts(f"{v.UNIT}|judge|language|retrie|attempt|trie|request|tool"):
            return n.means(m.SCENARIOS, m.TURNS, m.REPEATS, doubt=UNKNOWN)
        if n.counts(v.CONVERSATION):
            is_work = (n.step and n.step.tool != "classify") or (n.answers and not n.counts("chat|conversation"))
            is_in_the_prompt = n.counts("example") and re.search(r"\bprompt\b|shot\b", n.clause)
            return either if is_work or is_in_the_prompt else n.means(m.SCENARIOS)
        if re.search(r"\b(?:for|on) each of (?:the |our )?$", n.before):
            return either if n.agent_acts else n.means(m.SCENARIOS, doubt=QUALIFIED if self._suite_is_counted else "")
        is_object = (
            bool(n.step) and MARK not in n.before and not re.search(r" (?:for|with|by|into|to|in|of) ", n.before)
        )
        if not (self._suite_is_counted or n.agent_acts or n.per):
            later = self._text[n.numeral.at :]
            later = re.split(f"{MARK}(?=[ -]\\w+s\\b)", later[1:])[0]  # "each" after another count is about that one
            one_each = re.search(rf"\b(?:to|from|of|for|on) (?:each(?:$|[,.;])|{MARK}(?:$|[,.;]))", later)
            one_each = one_each and re.search(r"\beach\b", self._sentence.words(n.numeral.at, len(self._text)))
            is_queue = (n.step and n.step.tool == "classify" and is_object) or re.search(
                r"\b(?:answer|reply to|respond to|handle) (?:\w+ )?$", n.before
            )
            is_subject = n.counts(v.PARTICIPANT) or re.search(r" (?:on|against) (?:\w+ )?$", n.before)
            is_tested = is_subject and not n.step and re.search(v.TESTING, n.clause)
            if (one_each and is_object) or is_queue or is_tested:
                return either if re.search(v.PRODUCT, later) and not one_each and n.step else n.means(m.SCENARIOS)
        is_few = n.value <= FEW or n.per or (n.agent_acts and self._suite_is_counted)
        if n.step and is_object and is_few and n.step.tool != "classify" and not n.counts(v.PARTICIPANT):
            together = re.match("read|compar", n.step.verb) or n.step.tool in ("search", "fetch")
            if together or n.agent_acts or n.per or self._suite_is_counted or re.search(v.PRODUCT, self._text):
                return Reading(n.words, calls)
        return either if calls else n.means(m.SCENARIOS, m.TURNS, m.REPEATS, doubt=UNKNOWN)

    def _is_one_for_each_scenario(self, n: Mention) -> bool:
        """Whether these things are the suite, as in "we have 340 rows" and "translate 800 articles"."""
        if self._suite_is_counted or n.is_for_each or re.search(v.SAMPLE, self._text):
            return False
        if not n.noun.endswith("s") or n.noun[0] == "-":
            return n.counts_them and bool(re.search(rf"\b(?:{v.CONVERSATION})s?\b", self._text[: n.numeral.at]))
        if n.step:
            one_by_one = re.match("extract|translat|summari|proofread", n.step.verb) and MARK not in n.before
            return bool(one_by_one) and n.value > FEW and not (n.agent_acts or re.search(v.PRODUCT, self._text))
        is_background = n.agent_acts or re.search(r"\b(?:gets?|receives?|asks?|knows?|base|index|each)\b", n.before)
        is_given = re.search(r"\btested (?:on|with) $", n.before) or (
            n.agent_acts and re.search(r"\b(?:on|for|to) each(?:$|[,.;])", self._text[n.numeral.at :])
        )
        return n.counts(v.ITEM) and n.value >= 10 and bool(is_given or not is_background)

    def _checked(self, n: Mention, reading: Reading) -> Reading:
        """Turn a reading into a question if the number is not exact, or if its neighbours qualify it."""
        if n.numeral.kind == "vague":
            if n.numeral.text == "multi" and re.search(rf"{MARK}[ -](?:{v.TURN})", self._text.replace(n.clause, "")):
                return n.is_only("not a quantity")
            guesses = (3, 10, 30) if not re.search("hundred|thousand|dozen", n.numeral.text) else (50, 300, 3_000)
            options = [replace(one, value=Decimal(guess)) for one in reading.meanings[:1] for guess in guesses]
            options = [] if reading.doubt == UNKNOWN else options
            return Reading(n.words, options, "This is not an exact number.")
        if n.numeral.kind == "range":
            low, high = min(n.numeral.values), n.value
            ends = [self._read(replace(n, value=end)).meanings[:2] for end in (low, (low + high) // 2, high)]
            ends = ends[::2] if "." in n.numeral.text else ends
            options = list(dict.fromkeys(meaning for meanings in ends for meaning in meanings))
            return Reading(n.words, options, "This could be more than one number.")
        if not (taken := reading.taken):
            return reading
        name = taken.field.rpartition(".")[2]
        is_bound = taken.field.startswith(("limits.", "costs.max"))
        before = re.sub(r"\b(?:no|not) (?:more|longer) than |\bless than ", "", n.before) if is_bound else n.before
        hedged = replace(n, before=before).is_hedged and taken.field != m.WINDOW and not n.counts_them
        allowed = {
            "turns": f"{v.CONVERSATION}|{v.PARTICIPANT}|{v.ITEM}",
            "repeats": f"{v.CONVERSATION}|{v.PARTICIPANT}",
            "repeat": f"{v.CONVERSATION}|{v.TURN}|question|task",
            "scenarios": "run|pull|pr|release|commit|merge|deploy",
        }.get(name, f"(?!{v.CONVERSATION}|{PERIOD}|min).*" if name.endswith("_tokens") else ".*")
        is_a_rate = n.per and not re.fullmatch(f"(?:{allowed})s?", n.per)
        if name == "scenarios" and n.is_for_each and not n.per:  # "3 products, 20 cases each"
            is_a_rate = True
        if name in ("turns", "repeats", "repeat") and re.search(v.WHOLE, n.clause):
            hedged = True
        return replace(reading, doubt=QUALIFIED) if hedged or is_a_rate or not taken.is_possible else reading

    def _how_often(self, readings: list[Reading]) -> list[Reading]:
        """Read "every night" and the like, which hold a number without writing one."""
        found = []
        for often in HOW_OFTEN.finditer(self._text):
            words = self._sentence.words(*often.span())
            if any(words in reading.words for reading in readings) or often[0].startswith(("a ", "per ")):
                continue
            runs = Meaning(m.RUNS, round(v.IN_A_MONTH[often[1] or v.PERIOD_OF[often[2]]], 1))
            describes_a_thing = often[2] and re.match(
                rf" (?!(?:{v.FUNCTION_WORD}|(?:run|regression|eval|test|suite|job)s?)\b)\w", self._text[often.end() :]
            )
            found.append(Reading(words, [runs], "Is this how often the suite runs?" if describes_a_thing else ""))
        return found

    def _named_variants(self, pairs: list[tuple[Mention, Reading]]) -> list[Reading]:
        """Find a comparison, or several models or languages, which multiply the suite with no number saying so."""
        if any(one.field == m.ARMS for _, reading in pairs for one in reading.meanings):
            return []
        models = {n.words: None for n, _ in pairs if n.numeral.kind == "model" and not re.search(v.JUDGE, n.clause)}
        languages = {self._sentence.words(*found.span()): None for found in re.finditer(v.LANGUAGE, self._text)}
        languages = {} if "translat" in self._text else languages
        two, compared = re.search(v.TWO_VERSIONS, self._text), re.search(v.COMPARISON, self._text)
        found = [
            Reading(", ".join(names), [Meaning(m.ARMS, Decimal(len(names)))], ONCE_FOR_EACH)
            for names in (models, languages)
            if len(names) > 1
        ]
        if len(found) == 1 and len(models) > 1 and re.search(rf"{MARK} (?:vs\.?|versus) {MARK}", self._text):
            found[0].doubt = ""
        if not found and (words := two or compared):
            is_clear = two and (two[0] == "a/b" or compared)
            arms = [Meaning(m.ARMS, Decimal(2))]
            found = [Reading(self._sentence.words(*words.span()), arms, "" if is_clear else ONCE_FOR_EACH)]
        return found


def _noun(rest: str) -> str:
    """Return the noun phrase at the start of `rest`. It ends at its first plural, as in "200 chats look fine"."""
    if listed := re.match(LISTED_KINDS, rest):
        return listed[0]
    found = _NOUN_PHRASE.match(rest)
    assert found
    plural = re.search(rf"(?:[a-z][^\Wsu]s|people)\b(?! (?:{v.CONVERSATION}|call|ticket|email|question)s\b)", found[0])
    return found[0][: plural.end()] if plural else found[0]
