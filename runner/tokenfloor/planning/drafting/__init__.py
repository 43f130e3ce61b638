"""Drafts a profile from a sentence, by rule.

`sentence.py` finds the numbers, `rules.py` and `mentions.py` say what each one means or ask about it,
`combinations.py` reads several together, and `profile.py` writes the profile.
"""

from tokenfloor.planning.drafting.profile import draft

__all__ = ["draft"]
