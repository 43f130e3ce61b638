"""Compares text as a reader would: look-alike characters are the same, and words need no spaces between them."""

import string
import unicodedata
from itertools import pairwise

import regex

# What Unicode's compatibility form (NFKC) leaves apart. It already covers spaces, ellipses and full-width forms.
_LOOK_ALIKES = {
    "'": "\u2018\u2019\u201a\u201b\u2032\u2035\u2039\u203a\u02b9\u02bb\u02bc\u00b4",
    '"': "\u201c\u201d\u201e\u201f\u2033\u2036\u00ab\u00bb\u02ba\u301d\u301e\u301f",
    "-": "\u2010\u2011\u2012\u2013\u2014\u2015\u2043\u2212\u2e3a\u2e3b",
    "/": "\u2044\u2215",
    "...": "\u22ef",
}
_TO_PLAIN = {ord(character): plain for plain, characters in _LOOK_ALIKES.items() for character in characters}
_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}+")  # zero-width characters, soft hyphens, direction marks

_PATTERN_PART = regex.compile(r"\[\^?\]?(?:\\.|[^\]\\])*+\]|\\?.", regex.DOTALL)  # a [set], an escape or a character
_PATTERN_SYNTAX = regex.compile(r"\\[A-Za-z]|\(\?[A-Za-z]+|\{[0-9,]+\}")
_CHARACTER_CODE = regex.compile(r"(?<!\\)(?:\\\\)*+\\[xuUN]")

_KANA = r"\p{Hiragana}\p{Katakana}\u30fc"
_UNSPACED = rf"{_KANA}\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}"
_WORD = regex.compile(rf"\p{{Han}}|(?P<unspaced>[{_UNSPACED}]+)|[^\s\p{{Han}}{_UNSPACED}]+")
_NO_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)


def fold(text: str) -> str:
    """Replace look-alike characters with the ones on a keyboard, and drop invisible ones."""
    if text.isascii():
        return text
    # Before NFKC, which would take some of them apart, and after, since it produces others.
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text).translate(_TO_PLAIN)).translate(_TO_PLAIN)


def normalize(text: str) -> str:
    """Fold look-alike characters, case and spacing."""
    return " ".join(fold(fold(text).casefold()).split())


def contains_text(text: str, part: str) -> bool:
    """Whether `part` is in `text`, whatever their case, spacing and look-alike characters."""
    return part.strip() in text if _is_about_typography(part) else normalize(part) in normalize(text)


def fold_pattern(pattern: str) -> str | None:
    """Rewrite a regular expression for searching folded text.

    None if it picks out particular characters, by their code or in a [set], and so must search the text as written.
    """
    parts = _PATTERN_PART.findall(pattern)
    in_a_set = any(part[0] == "[" and fold(part) != part for part in parts)
    if in_a_set or _CHARACTER_CODE.search(pattern) or _is_about_typography(_PATTERN_SYNTAX.sub("", pattern)):
        return None
    # Escaped, or an ellipsis would become three wildcards, and a full-width bracket a group.
    return "".join(part if fold(part) == part else f"(?:{regex.escape(fold(part[-1]))})" for part in parts)


def _is_about_typography(text: str) -> bool:
    """Whether it has a look-alike character and no word, as a check against em dashes does."""
    folded = fold(text)
    return folded != text and not any(map(str.isalnum, folded))


def words(text: str) -> list[str]:
    """Split text into words, without case or punctuation.

    Scripts without spaces would need a dictionary. There, each Chinese character counts as a word, and so does each
    pair of neighbouring letters in kana, Thai and the like, whose single letters any two texts would share.
    """
    found: list[str] = []
    for word in _WORD.finditer(regex.sub(r"\p{P}", " ", normalize(text).translate(_NO_ASCII_PUNCTUATION))):
        letters = regex.findall(r"\X", word[0]) if word["unspaced"] else []
        found += [first + second for first, second in pairwise(letters)] or [word[0]]
    return found
