from tokenfloor.metering.attempt import Retries
from tokenfloor.ratelimit.ticket import PoolHealth


def test_only_a_call_whose_429s_pause_everyone_loses_its_place():
    cause, bystander = Retries(), Retries()
    for _ in range(2):
        cause.after_rate_limit(PoolHealth(began_pause=True), "too large")
        bystander.after_rate_limit(PoolHealth(), "too many calls at once")
    assert (cause.holds_up_others, bystander.holds_up_others) == (True, False)
