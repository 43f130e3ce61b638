"""Says how each number of a draft's sentence was taken, and what is still to be answered."""

from collections.abc import Iterator

from tokenfloor.spec.profile import Draft
from tokenfloor.spec.profile_file import how_to_answer, question_lines


def draft_lines(draft: Draft, in_file: bool) -> Iterator[str]:
    if draft.numbers:
        width = min(36, max(len(number.words) for number in draft.numbers.values())) + 2
        yield "How the sentence was read:"
        for number in draft.numbers.values():
            quoted = f'"{number.words}"'
            yield f"  {quoted:{width}}  {number.taken_as}"
        yield ""
    if draft.questions:
        yield "There is no cost estimate yet, because part of the sentence is unclear."
        yield ""
        yield from question_lines(draft.questions)
        yield ""
        yield how_to_answer(draft.questions, in_file)
