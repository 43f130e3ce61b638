"""The output cap of a role whose suite states no `max_tokens`: where it starts, and how far it may rise."""

from tokenfloor.core.record import Json

HIGHEST_CAP = 32_768
# A reply that had begun to speak when it was cut off is near its end. One that was still thinking may be far from it.
RISE_WHILE_SPEAKING, RISE_WHILE_THINKING = 2, 4
_FIRST_CAP, _USERS_FIRST_CAP = 1024, 512


def first_cap(role: str, params: Json) -> int:
    """Return the cap to start with. It is modest, since rate limits and spend caps may count all of it."""
    return (_USERS_FIRST_CAP if role == "user" else _FIRST_CAP) + _thinking_budget(params)


def highest_cap(first: int, max_output_tokens: int) -> int:
    return min(max(HIGHEST_CAP, first), max_output_tokens)


def cap_to_hold(output_tokens: float, first: int) -> int:
    """Predict where the cap comes to rest when replies are of this length, most of it reasoning."""
    cap = first
    while cap < output_tokens:
        cap *= RISE_WHILE_THINKING
    return cap


def _thinking_budget(params: Json) -> int:
    """Return the stated budget for thinking. Anthropic rejects a cap that is not above it."""
    for name, field in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
        if isinstance(stated := params.get(name), dict) and isinstance(budget := stated.get(field), int):
            return max(0, budget)
    return 0
