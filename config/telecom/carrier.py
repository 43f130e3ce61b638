"""The agent's tools. Each public function is one."""

from world import opened

USD_A_GIGABYTE = 4


def _require_line(state, number):
    if number != state["number"]:
        raise LookupError(f"no line has the number {number}")


def find_line(number: str) -> dict:
    """Look up a line's roaming and data.

    Args:
        number: The phone number, such as 555-0100.
    """
    with opened() as state:
        _require_line(state, number)
        return {"roaming": state["roaming_on_line"], "gigabytes_left": state["gigabytes_left"]}


def allow_roaming(number: str) -> str:
    """Let a line use networks abroad."""
    with opened() as state:
        _require_line(state, number)
        state["roaming_on_line"] = True
        return "Roaming is on for the line."


def add_data(number: str, gigabytes: int) -> str:
    """Add data to a line, and charge for it."""
    with opened() as state:
        _require_line(state, number)
        state["gigabytes_left"] += gigabytes
        state["charged_usd"] += gigabytes * USD_A_GIGABYTE
        return f"Added {gigabytes} GB for ${gigabytes * USD_A_GIGABYTE}."
