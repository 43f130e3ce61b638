"""Token estimates beside real tokenizers' counts, by language. Needs `pip install bpe-openai django`.

The text is Django's translations, which people wrote: each message of over 40 characters that has no placeholder.
"""

import gettext
import importlib
import re
from pathlib import Path

from measure import table

from tokenfloor.planning.sizes.text import size_of

LANGUAGES = ("de", "pl", "vi", "ru", "uk", "bg", "el", "he", "ar", "fa", "hi", "th", "ja", "ko", "zh_Hans", "zh_Hant")
TOKENIZERS = ("o200k_base", "cl100k_base")
COLUMNS = {"Language": ("language", ""), "Characters": ("characters", ",")}
COLUMNS |= {f"Estimate / {name}": (name, ".2f") for name in TOKENIZERS}


def text_in(language: str) -> str:
    messages = []
    for path in sorted(Path(importlib.import_module("django").__path__[0]).rglob(f"{language}/LC_MESSAGES/*.mo")):
        with path.open("rb") as file:
            catalogue = vars(gettext.GNUTranslations(file))["_catalog"]
        messages += [text for english, text in catalogue.items() if len(english) > 40 and not re.search("[%<{]", text)]
    return " ".join(messages)


def main() -> None:
    encodings = {name: importlib.import_module("bpe_openai").get_encoding(name) for name in TOKENIZERS}
    rows = []
    for language in LANGUAGES:
        text = text_in(language)
        estimate = size_of(text).tokens
        ratios = {name: estimate / len(encoding.encode(text)) for name, encoding in encodings.items()}
        rows.append({"language": language, "characters": len(text), **ratios})
    print(table(COLUMNS, rows))


if __name__ == "__main__":
    main()
