"""The English that the drafting rules know, as regular expressions."""

from decimal import Decimal

TOKENS_IN = {"token": Decimal(1), "word": Decimal(4) / 3, "page": Decimal(650)}
IN_A_MONTH = {
    **dict.fromkeys(("day", "night", "morning", "evening"), Decimal(30)),
    **dict.fromkeys(("weekday", "working day"), Decimal(22)),
    **dict.fromkeys(("week", "monday", "friday", "weekend"), Decimal(13) / 3),
    "hour": Decimal(720),
    "month": Decimal(1),
    "quarter": Decimal(1) / 3,
    "year": Decimal(1) / 12,
}
PERIOD_OF = {"daily": "day", "nightly": "day", "hourly": "hour", "weekly": "week", "monthly": "month"}

# For each tool: the verbs that call for it, without a final e, and its usual result in tokens.
TOOLS = {
    "read": (
        "read|review|summari[sz]|analy[sz]|compar|check|extract|translat|scann?|audit|proofread|go(?:es)? through",
        3_000,
    ),
    "search": ("search|find|look(?:s|ing)? up|research|quer(?:y|ie)", 1_000),
    "fetch": ("fetch|brows|visit|download|crawl|open|retriev|scrap", 2_000),
    "classify": ("classif(?:y|ie)|triag|label|tag|rout|sort|categori[sz]|moderat|screen", 400),
    "run": ("runn?|execut|test|fix|debug", 600),
    "act": ("send|book|updat|creat|fil|cancel|refund|schedul|post", 100),
}
USUAL_RESULT = {tool: tokens for tool, (_, tokens) in TOOLS.items()} | {"tool": 500}
ANSWERING = "writ|prepar|draft|produc|compos|answer|repl(?:y|ie)|respond|report|explain|recommend|generat"

AGENT = r"(?:agent|assistant|\w*bot|copilot|model|ai|llm)"
BEFORE_A_VERB = (
    rf"(?:^|\b(?:{AGENT}|it|we|i|they|to|should|will|would|must|can|that|which|please|also|first|each)|'ll|'d) ?"
)
TESTING = r"\b(?:test|tr[yi]|eval|simulat|benchmark|play|suite|made-up|fake|synthetic|sample|pretend|mock)"

CONVERSATION = (
    "scenario|conversation|convo|case|test|testcase|chat|dialog|dialogue|example|session|persona|eval|evaluation"
    "|simulation|interaction|episode|situation|role-?play"
)
# These count scenarios only where the sentence is about testing with them.
PARTICIPANT = "customer|user|caller|people|person|shopper|patient|student|client|question|prompt|task|query|querie"
# These count scenarios where nothing else does, since each is what one conversation is about.
ITEM = (
    "row|record|item|sample|input|question|querie|prompt|task|problem|ticket|email|call|thread|interview|claim|issue"
    "|complaint|[ie]nquirie|lead|topic|attempt|attack|jailbreak"
)
USER = "(?:user|customer|caller|patient|client)"
TURN = "turn|exchange|round|back-and-forth"
REPEAT = "repeat|repetition|rerun|re-run|trial|seed|epoch"
ARM = "model|variant|version|arm|configuration|config|llm|\\w*bot"
TOOL_CALLS = {"search": "search|searche|lookup|look-up", "tool": "(?:tool|function|api)[ -]call|step"}
UNIT = r"second|sec|minute|min|hour|hr|day|week|month|year|[kmg]b|\w*byte|character|line|sentence|paragraph|point|star"

ANSWER_NOUN = r"\b(?:repl(?:y|ies)|answers?|responses?|outputs?|responds)\b"
PRODUCT = r"\b(?:summary|report|memo|brief(?:ing)?|overview|digest|comparison|recommendation|table)\b"
INSTRUCTION_NOUN = r"\b(?:system (?:prompt|message)|instructions)\b"
QUERY_NOUN = r"\b(?:questions?|quer(?:y|ies)|(?:user|customer)(?:'s)? messages?)\b"

# Words that end a noun phrase.
FUNCTION_WORD = (
    "a|an|the|of|for|in|on|at|to|by|with|without|from|into|per|each|every|and|or|that|which|who|where|when|is|are|was"
    "|were|be|has|have|about|as|against|across|over|under|through|using|it|we|our|their|long|apiece|so|if|x|times"
)
# Next to one of these, a number is a part, a change, a bound or a denial of something else.
HEDGE_BEFORE = (
    r"\b(?:not|n't|never|no longer|instead of|rather than|out of|except|another|extra|additional|plus|minus|remaining"
    r"|other|first|the last|(?<!our )top|of (?:them|which|those|these)|if|unless|after"
    r"|before|every|than|at least|used to|had|was|were|(?:up|down) from|by"
    r"|add|adding|drop"
    r"|skip|remove|rest|some|split|spread|divided|shared|batch\w*)|n't|[-+\u2212<>]"
)
HEDGE_AFTER = (
    r"\b(?:more|extra|additional|fewer|less|of (?:them|which|those|these|the)|out of|combined|between them)\b|^\+"
)
SAMPLE = r"\b(?:sampl(?:e|ing)|subset|pick|choose|select) (?:\w+ ){0,2}§"
WHOLE = r"\b(?:total\w*|altogether|in all|overall)\b"

JUDGE = (
    r"\b(?:judg(?:e[sd]?|ing)|grad(?:ers?|ed|ing)|scor(?:ers?|ed|ing(?! §))"
    rf"|grades?(?! § (?!(?:\w+ )?(?:{CONVERSATION}|{ITEM}|answer|replie|transcript)s\b))"  # not a school's grade 5
    r"|(?:score|rate)s? (?:each|every|the))\b"
)
AT_THE_END = (
    r"(?:judg|grad|scor)[^,.;]{0,40}\b(?:at the end|final|outcome|once per (?!turn)|whole (?:conv|chat|dial))"
    r"|\b(?:final|end-of-\w+) (?:\w+ )?(?:judg|grad|scor)"
)
_AGE, _VERSION = "(?:old|current|existing|new)", f"(?:{ARM}|prompt|agent)s?"
_VERSUS = r"(?:and|vs\.?|versus|against|with|to) (?:the |our |a )?"
TWO_VERSIONS = rf"\ba/b\b|\b{_AGE} (?:{_VERSION} {_VERSUS}{_AGE}|{_VERSUS}{_AGE} {_VERSION})\b|\bbefore and after\b"
EACH_TURN = rf"\b(?:judg|grad|scor|rat)\w* (?:\w+ ){{0,2}}(?:each|every|per) (?:{TURN}|reply|answer|response)"
COMPARISON = rf"\b(?:vs|versus|side by side|head to head)\b|\bcompar\w+ (?:\w+ ){{0,4}}(?:{ARM}|prompt|agent)s?\b"
SIMULATED_USER = (
    r"\b(?:(?:simulat\w+|synthetic|fake|pretend|virtual|ai|llm)\b[^,.;]{0,25}?\b(?:user|customer|caller|patient|client)s?"
    r"|user simulat\w+|play(?:s|ing)? the (?:user|customer))\b"
)
LANGUAGE = (
    r"\b(?:english|french|german|spanish|italian|portuguese|dutch|polish|swedish|turkish|russian|arabic|hindi|chinese"
    r"|japanese|korean)\b"
)
DENIED = r"(?:\b(?:no|without|not|skip)|n't)\b[^,.;]{0,20}$"
