"""The output cap of a role whose suite states no `max_tokens`: where it starts, and how far it may rise."""

from tokenfloor.core.record import Json

HIGHEST_CAP = 32_768
# A reply that had begun to speak when it was cut off is near its end. One that was still thinking may be far from it.
RISE_WHILE_SPEAKING, RISE_WHILE_THINKING = 2, 4
_FIRST_CAP, _USERS_FIRST_CAP = 1024, 512


def first_cap(role: str, params: Json) -> int:
    """Modest, since OpenAI, Azure and Groq count the cap against the rate limit, and a spend cap holds all of it."""
    return (_USERS_FIRST_CAP if role == "user" else _FIRST_CAP) + _thinking_budget(params)


def highest_cap(first: int, max_output_tokens: int) -> int:
    return min(max(HIGHEST_CAP, first), max_output_tokens)


def cap_to_hold(output_tokens: float, first: int) -> int:
    """For a plan: where the cap comes to rest when replies are of this length, most of it reasoning."""
    cap = first
    while cap < output_tokens:
        cap *= RISE_WHILE_THINKING
    return cap


def _thinking_budget(params: Json) -> int:
    """Anthropic, and OpenRouter for it, reject a cap that is not above the budget for thinking."""
    for name, field in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        if isinstance(stated := params.get(name), dict) and isinstance(budget := stated.get(field), int):
            return max(0, budget)
    return 0
