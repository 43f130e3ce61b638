"""Live tools for suite.yaml. Yours would call a fares service and a booking system."""

from datetime import date

from tokenfloor import cassettes

BASE_FARES = {"Lisbon": 480, "Oslo": 310}


def search_flights(city: str, day: str) -> list[dict[str, object]]:
    setting = cassettes.current()
    if city not in BASE_FARES:
        raise LookupError(f"we do not fly to {city}")
    today = setting.clock.date() if setting.clock else date.today()  # noqa: DTZ011
    is_soon = (date.fromisoformat(day) - today).days < 7
    price = BASE_FARES[city] + 130 * is_soon - setting.data.get("discount", 0)
    return [{"flight": f"{city[:3].upper()}-{day}", "price": price}]


def book_flight(flight: str, price: float, note: str = "") -> dict[str, object]:
    return {"status": "confirmed", "flight": flight, "paid": price}
