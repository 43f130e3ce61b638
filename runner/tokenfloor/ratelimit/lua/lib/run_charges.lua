-- Sums what a run has been charged on each meter. The run's floor is that sum over the meter's rate (status.py).
--
-- The run's `draws` hash has three fields for each meter.
-- NAME is the key, model, account, pool index and meter name, joined by newlines.
--   NAME     what was charged, by the vendor's rule; for a concurrency limit, the seconds in flight
--   ~NAME    the tokens that a cache made free
--   ?NAME    JSON that describes the meter. For tokens it has `extra`: what each other rule would add to NAME.
--            So the floor is right for the whole run, however late the pool's `rule` was found.
local now = require('store.now')
local accounts = require('account')
local meters = require('meter')

local run_charges = {}

local DIMENSIONS = {'requests', 'tokens', 'input_tokens', 'output_tokens'}

local function describe(pool, meter, route, stated)
  return {pool = pool.name, at = now, dimension = meter.dimension, limit = meter.base or meter.limit,
    period = meter.period, burst = meters.usable_seconds(meter), source = meter.source, shape = meter.shape,
    stated = stated and stated.limit, others = meter.other_traffic or false,
    sliced = meter.dimension == 'requests' and meter.source ~= 'feel' and meter.burst < route.burst or nil}
end

-- Adds what a call would cost under each rule, beyond the vendor's, to the sums that were stored.
local function extra_by_rule(stored, call)
  local extra = stored and cjson.decode(stored).extra or {}
  for rule, tokens in pairs(call.tokens_by_rule or {}) do
    extra[rule] = (extra[rule] or 0) + tokens - call.charged.tokens
  end
  return extra
end

local function field_of(account, call, index, name)
  return table.concat({call.key_name, call.model_name, account.id, index, name}, '\n')
end

-- With no headers, a 429 may name a limit only later in the run. The calls before it count towards that too.
local function add_unmetered(account, pool, call, charged)
  for _, dimension in ipairs(DIMENSIONS) do
    if not pool.meters[dimension] then
      redis.call('HINCRBYFLOAT', call.keys.draws, field_of(account, call, 1, dimension), charged[dimension])
    end
  end
end

-- Adds a call (see settle.lua).
function run_charges.add(account, call)
  local route, draws, charged = call.route, call.keys.draws, call.charged or call.reserved
  local pools, described = accounts.pools_of(account, route), {}
  for index, pool in ipairs(pools) do
    for name, meter in pairs(pool.meters) do
      if meters.applies(meter, route) then
        local field = field_of(account, call, index, name)
        local facts = describe(pool, meter, route, route.pools[index].stated[name])
        facts.section = route.pools[index].section
        redis.call('HINCRBYFLOAT', draws, field, meter.shape == 'slots' and call.seconds or charged[meter.dimension])
        if call.spared and (meter.dimension == 'input_tokens' or meter.dimension == 'tokens') then
          redis.call('HINCRBYFLOAT', draws, '~' .. field, call.spared)
        end
        if meter.dimension == 'tokens' then
          facts.rule, facts.extra = pools[1].rule, extra_by_rule(redis.call('HGET', draws, '?' .. field), call)
        end
        described[#described + 1] = '?' .. field
        described[#described + 1] = cjson.encode(facts)
      end
    end
  end
  if #call.readings == 0 then add_unmetered(account, pools[1], call, charged) end
  if #described > 0 then redis.call('HSET', draws, unpack(described)) end
end

return run_charges
