"""Other people's text in Markdown."""

import re

from tokenfloor.reports.wording import inert


def code_span(text: str) -> str:
    """Only in a code span does GitHub leave alone links, mentions and markup."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {inert(text)} {fence}" if "`" in text else f"`{inert(text)}`"
