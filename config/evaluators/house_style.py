"""An evaluator as a function."""

MOST_WORDS = 60


def short_replies(conversation):
    lengths = [len(turn["reply"].split()) for turn in conversation.turns if turn["reply"]]
    if not lengths:
        return None
    short = sum(length <= MOST_WORDS for length in lengths)
    return {"score": short / len(lengths), "reason": f"the longest reply has {max(lengths)} words"}
