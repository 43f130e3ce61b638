-- Spend caps. A call's worst cost is reserved from its grant until its row is written, and for good if no answer comes.
--
-- Money is in whole picodollars. A `stake` is a call's cost reservation:
--   pico?                   its worst cost; absent if the model has no price
--   month?, month_cap?      for a model's call, the Redis key that counts its API key's month, and the cap on that
local runs = require('store.run')

local spend = {}

local PICO_PER_DOLLAR = 1e12
local MONTH_TTL_SECONDS = 62 * 86400  -- a month's counter must outlast the month, from whichever day it was last used

-- Adds to what the run, and the API key's month, have spent or reserved.
local function commit(keys, month, pico)
  if pico == 0 then return end
  local amount = string.format('%.0f', pico)
  redis.call('HINCRBY', keys.totals, 'committed_pico', amount)
  if month then
    redis.call('INCRBY', month, amount)
    redis.call('EXPIRE', month, MONTH_TTL_SECONDS)
  end
end

-- Reserves a granted call's worst cost.
function spend.reserve(keys, attempt, conversation, epoch, stake)
  if not stake or not stake.pico then return end
  redis.call('HSET', keys.stakes, attempt, cjson.encode({pico = string.format('%.0f', stake.pico), month = stake.month,
    conversation = conversation, epoch = epoch}))
  commit(keys, stake.month, stake.pico)
end

-- Replaces a reservation with the real cost. With no `cost`, the worst case stays spent.
function spend.settle(keys, attempt, cost)
  local stored = redis.call('HGET', keys.stakes, attempt)
  if not stored then return end
  redis.call('HDEL', keys.stakes, attempt)
  local stake = cjson.decode(stored)
  if cost then commit(keys, stake.month, cost - stake.pico) end
end

local function has_calls_in_flight(keys)
  for _, stored in ipairs(redis.call('HVALS', keys.stakes)) do
    local stake = cjson.decode(stored)
    if runs.is_current(keys, stake.conversation, stake.epoch) then return true end
  end
  return false
end

-- Returns nil if a stake fits under the run's cap. Otherwise it returns
--   'unpriced'    the call's cost is not known
--   'wait'        calls in flight may cost less than they reserved, and leave room
--   'capped'      it cannot fit, and this function has stopped the run
function spend.check_run_cap(keys, stake)
  local cap = tonumber(redis.call('HGET', keys.run, 'max_cost_pico'))
  if not cap or not stake then return nil end
  if not stake.pico then return 'unpriced' end
  if (tonumber(redis.call('HGET', keys.totals, 'committed_pico')) or 0) + stake.pico <= cap then return nil end
  if has_calls_in_flight(keys) then return 'wait' end
  local reason = string.format('the next call might have cost $%.4f, which would pass the cap of $%g',
    stake.pico / PICO_PER_DOLLAR, cap / PICO_PER_DOLLAR)
  redis.call('HSET', keys.run, 'state', 'capped', 'reason', reason)
  return 'capped'
end

return spend
