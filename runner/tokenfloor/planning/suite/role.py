"""Estimates one role on one model: its tokenizer, its prefix, its replies and its cache."""

import math
from dataclasses import dataclass, replace

from tokenfloor.core.price import Price
from tokenfloor.core.tokens import BYTES_PER_TOKEN, cap_to_hold, first_cap, highest_cap
from tokenfloor.planning.role_calibration import RoleCalibration
from tokenfloor.planning.sizes.prompts import Caller, Prompts
from tokenfloor.planning.sizes.text import TextSize
from tokenfloor.planning.suite.assumptions import UNTIL_A_RUN, Assumptions
from tokenfloor.planning.workload import exact
from tokenfloor.providers.prices import price_of, scaled
from tokenfloor.providers.wire import api_for
from tokenfloor.spec.config import Config, Model
from tokenfloor.spec.suite import Agent
from tokenfloor.vendors import Rules, bills_cache_writes, least_cached_tokens, rules_for, vendor_of

OUTPUT_TOKENS: dict[Caller, int] = {"agent": 200, "user": 50, "judge": 80, "screen": 80, "evaluators": 80}
HEADROOM = 4  # max_tokens is taken to be at least this many times the usual reply
OWN_PREFIX_TOKENS = 2_000
FIRST_TOKEN_SECONDS, TOKENS_PER_SECOND = 0.5, 100
BEST_EFFORT_HITS = 0.9
MAX_OUTPUT_TOKENS = 10**6
CACHE_HIT_RATE = ".cache_hit_rate"


@dataclass(frozen=True, eq=False)
class RoleEstimate:
    """The expected figures of one caller's calls, which are the same in every scenario."""

    caller: Caller
    model: str
    price: Price | None
    rules: Rules
    max_tokens: int | None
    ratio: float
    instructions: TextSize
    definition_tokens: float
    output_tokens: float
    seconds: float
    asks: float
    least_cached: int
    prefix_hits: float
    history_hits: float
    writes_cost: bool  # the provider stores what is marked, and bills it

    @property
    def prefix_tokens(self) -> float:
        return self.instructions.tokens + self.definition_tokens

    def at_price_times(self, factor: float) -> "RoleEstimate":
        if self.price is None or factor == 1:
            return self
        rates = {name: usd * exact(factor) for name, usd in self.price if name != "tiers" and usd is not None}
        return replace(self, price=Price(**rates))


def estimate_role(
    caller: Caller,
    prompts: Prompts,
    config: Config,
    assumed: Assumptions,
    facts: RoleCalibration | None,
    is_unchanged: bool,
) -> RoleEstimate:
    """Estimates a role. Unless it `is_unchanged`, `facts` give only its model's tokenizer and cache."""
    speaker = prompts.speakers[caller]
    model = config.models[speaker.model]
    own = speaker if isinstance(speaker, Agent) and speaker.is_own else None
    behaviour = facts if is_unchanged else None
    ratio = _ratio(caller, assumed, facts)

    instructions, definitions = (size.at(ratio) for size in prompts.fixed(caller))
    stated = prefix = instructions.tokens + definitions.tokens
    if not own:
        error = facts.prefix_error * min(1, prefix / facts.prefix_tokens) if facts else 0
        stated = assumed.take(f"{caller}.prefix_tokens", max(0, prefix + error), "suite")
    elif not (behaviour or own.budget):
        stated = assumed.take(
            "agent.prefix_tokens", OWN_PREFIX_TOKENS, "default", "your agent's prompt has not been seen yet"
        )

    first = first_cap(caller, speaker.params)
    most = MAX_OUTPUT_TOKENS if own else speaker.max_tokens or highest_cap(first, model.max_output_tokens)
    output: float = min(OUTPUT_TOKENS[caller], math.ceil(most / HEADROOM))
    if behaviour or not (own and own.budget):
        found = min(behaviour.output_tokens, most) if behaviour else None
        output = assumed.measured(f"{caller}.output_tokens", found, output, UNTIL_A_RUN, most=most)
    usual_seconds = FIRST_TOKEN_SECONDS + output / TOKENS_PER_SECOND
    timed = behaviour.seconds if behaviour else None
    seconds = assumed.measured(f"{caller}.seconds_per_call", timed, usual_seconds, UNTIL_A_RUN)

    key = config.keys[model.keys[0]]
    prefix_hits, history_hits, stores = 0.0, 0.0, False
    if not (own and (behaviour or own.budget)):  # of whose prompts only the totals are known
        marked = bills_cache_writes(key, model.name)
        prefix_hits, history_hits, stores = _cache(caller, model, marked, assumed, None if own else facts)
    return RoleEstimate(
        caller=caller,
        model=speaker.model,
        price=highest_price(config, model, by_own_agent=caller == "agent" and prompts.agent_is_own),
        rules=rules_for(key, model.name, None if own else api_for(key, model, speaker.params)),
        max_tokens=None if own else speaker.max_tokens or min(most, cap_to_hold(output, first)),
        ratio=ratio,
        instructions=instructions * (stated / prefix),
        definition_tokens=definitions.tokens * stated / prefix,
        output_tokens=output,
        seconds=seconds,
        asks=facts.asks if facts else 1,
        least_cached=facts.least_cached if facts else least_cached_tokens(model.name),
        prefix_hits=prefix_hits,
        history_hits=history_hits,
        writes_cost=stores,
    )


def highest_price(config: Config, model: Model, by_own_agent: bool = False) -> Price | None:
    """The highest price among a model's keys. An own agent writes its own requests, so `flex` does not reach it."""
    prices = []
    for key in (config.keys[name] for name in model.keys):
        price, factor = price_of(key, model), vendor_of(key).flex_factor
        prices.append(scaled(price, factor) if price and factor and model.flex and not by_own_agent else price)
    return None if None in prices else max(filter(None, prices), key=lambda price: price.input)


def _ratio(caller: Caller, assumed: Assumptions, facts: RoleCalibration | None) -> float:
    """Return the model's tokens for each estimated one. `--set` gives a factor on it."""
    fitted = facts.ratio if facts else None
    detail = f"a factor on token counts, where 1 means {BYTES_PER_TOKEN / (fitted or 1):.1f} characters a token"
    if fitted:
        return fitted * assumed.take(f"{caller}.tokenizer", 1, "run", detail, 0.01, 100)
    return assumed.take("tokenizer", 1, "default", detail, 0.01, 100)


def _cache(
    caller: Caller, model: Model, marked: bool, assumed: Assumptions, facts: RoleCalibration | None
) -> tuple[float, float, bool]:
    """The hit rates on the prefix and on the history, and whether writes are billed."""
    name = caller + CACHE_HIT_RATE
    known = [hits for hits in (facts.prefix_hits, facts.history_hits) if hits is not None] if facts else []
    if marked and not model.cache:
        hits = assumed.take(name, 0, "config", "cache: false", most=1)
    else:
        usual = 1 if marked else BEST_EFFORT_HITS
        hits = assumed.measured(name, known[-1] if known else None, usual, "of what can be cached", most=1)
    if marked and not model.cache and not assumed.is_set(name):
        return 0, 0, False
    # Writes are billed whatever the hit rate, so a higher rate never costs more than a lower one.
    writes_cost = marked and not (model.cache and known and facts and not facts.stores)
    return known[0] if known and not assumed.is_set(name) else hits, hits, writes_cost
