"""The customer's tools. Each public function is one."""

from typing import Literal

from world import is_online, opened


def look_at_screen() -> dict:
    """See the icons at the top of your phone's screen."""
    with opened() as state:
        return {"flight_mode": state["flight_mode"], "roaming": state["roaming_on_phone"]}


def switch(setting: Literal["flight_mode", "roaming"], on: bool) -> str:
    """Turn one of your phone's settings on or off."""
    with opened() as state:
        state[{"flight_mode": "flight_mode", "roaming": "roaming_on_phone"}[setting]] = on
        return f"{setting} is {'on' if on else 'off'}."


def load_a_page() -> str:
    """Try to open a web page."""
    with opened() as state:
        return "The page loads." if is_online(state) else "No connection."
