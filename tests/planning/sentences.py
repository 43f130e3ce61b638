"""Scores drafts against sentences whose readings are labelled.

A line of sentences.txt is `sentence | labels`. A label is `name=value`, `judge`, `user`, or `ask` where the sentence
itself is unclear. A model wrote the sentences and their labels.
"""

from collections import Counter
from decimal import Decimal

from tokenfloor.planning.drafting import draft
from tokenfloor.spec.profile_file import read_profile

SHORT = {
    "repeat": "calls",
    "result_tokens": "result",
    "output_tokens": "answer",
    "instruction_tokens": "instructions",
    "runs_per_month": "runs",
    "max_minutes": "minutes",
    "max_in_flight": "in_flight",
    "tokens_per_minute": "tpm",
    "input_tokens_per_minute": "itpm",
    "output_tokens_per_minute": "otpm",
    "tokens_per_day": "tpd",
    "requests_per_minute": "rpm",
    "input": "price_in",
    "output": "price_out",
}


def drafted(sentence, *overrides):
    return read_profile(draft(sentence), "draft", overrides).profile


def labels_of(profile):
    """The values that the profile itself has in the fields which the sentence set."""
    found = [role for role in ("judge", "user") if getattr(profile.roles, role)]
    for name, quantity in profile.draft.quantities.items():
        if quantity.phrase and not name.endswith(".tool"):
            value = profile.model_dump()
            for part in name.split("."):
                value = value[int(part) - 1 if part.isdigit() else part]
            found.append(f"{SHORT.get(part, part)}={Decimal(str(value)).normalize():f}")
    return Counter(found)


def outcome(line):
    sentence, labels = line.split(" | ")
    expected, profile = Counter(labels.split()), drafted(sentence)
    should_ask, found = expected.pop("ask", 0), labels_of(profile)
    if "turns=1" in expected and profile.turns == 1:  # the default, whether or not a word set it
        found["turns=1"] = 1
    if not profile.open_questions:
        return "right" if found == expected and not should_ask else "misread"
    if found - expected:
        return "misread"  # answering the questions would leave a wrong number in the plan
    return "right" if should_ask and found == expected else "asked"
