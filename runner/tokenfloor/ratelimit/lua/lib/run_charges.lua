-- Sums what a run has been charged on each meter. The run's floor is that sum over the meter's rate (status.py).
--
-- The run's `draws` hash has three fields for each meter.
-- NAME is the key, model, account, pool index and meter name, joined by newlines.
--   NAME     what was charged; for a concurrency limit, the seconds in flight
--   ~NAME    the tokens that a cache made free
--   ?NAME    JSON that describes the meter
local now = require('store.now')
local accounts = require('account')
local meters = require('meter')

local run_charges = {}

local function describe(pool, meter, stated)
  return cjson.encode({pool = pool.name, at = now, dimension = meter.dimension, limit = meter.base or meter.limit,
    period = meter.period, burst = meters.usable_seconds(meter), source = meter.source,
    stated = stated and stated.limit, others = meters.has_other_traffic(meter)})
end

-- Adds a call (see settle.lua). `credits` is what its headers gave back to the provider's pool, by meter name.
function run_charges.add(account, call, credits)
  local route, draws, charged = call.route, call.keys.draws, call.charged or call.reserved
  for index, pool in ipairs(accounts.pools_of(account, route)) do
    for name, meter in pairs(pool.meters) do
      if meters.applies(meter, route) then
        local field = table.concat({call.key_name, call.model_name, account.id, index, name}, '\n')
        local amount = meter.shape == 'slots' and call.seconds or charged[meter.dimension]
        redis.call('HINCRBYFLOAT', draws, field, amount - (index == 1 and credits[name] or 0))
        if call.spared and (meter.dimension == 'input_tokens' or meter.dimension == 'tokens') then
          redis.call('HINCRBYFLOAT', draws, '~' .. field, call.spared)
        end
        redis.call('HSET', draws, '?' .. field, describe(pool, meter, route.pools[index].stated[name]))
      end
    end
  end
end

return run_charges
