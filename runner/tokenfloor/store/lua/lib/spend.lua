-- Spend caps. A call's worst cost is reserved from its grant until its row is written, and for good if no answer comes.
--
-- Money is in whole picodollars. A `stake` is a call's cost reservation:
--   pico?                   its worst cost; absent if the model has no price
--   month?, named_month?    for a model's call, the Redis keys that count its API key's month: by its secret, which
--                           other configs may name otherwise, and by its name, which outlasts a rotated secret
--   month_cap?              the cap on the higher of those
local runs = require('store.run')

local spend = {}

local PICO_PER_DOLLAR = 1e12
local MONTH_TTL_SECONDS = 62 * 86400  -- a month's counter must outlast the month, from whichever day it was last used

-- Adds to what the run, and the API key's month, have spent or reserved.
local function commit(keys, stake, pico)
  if pico == 0 then return end
  local amount = string.format('%.0f', pico)
  redis.call('HINCRBY', keys.totals, 'committed_pico', amount)
  if not stake.month then return end
  local of_secret = redis.call('INCRBY', stake.month, amount)
  redis.call('EXPIRE', stake.month, MONTH_TTL_SECONDS)
  if stake.named_month and redis.call('INCRBY', stake.named_month, amount) == pico then
    -- A name that is new this month starts with what its secret has spent.
    redis.call('SET', stake.named_month, string.format('%.0f', of_secret), 'EX', MONTH_TTL_SECONDS)
  end
end

-- What all runs have spent or reserved on a stake's API key this month.
function spend.month_spent(stake)
  local counts = redis.call('MGET', stake.month, stake.named_month or stake.month)
  return math.max(tonumber(counts[1]) or 0, tonumber(counts[2]) or 0)
end

-- What the run's answered calls have cost. It is `spent_pico` in totals.py.
local function run_spent(keys)
  local spent = 0
  for _, pico in ipairs(redis.call('HMGET', keys.totals, 'agent:pico', 'user:pico', 'judge:pico', 'tool:pico')) do
    spent = spent + (tonumber(pico) or 0)
  end
  return spent
end

local function dollars(pico)
  return string.format('$%.4f', pico / PICO_PER_DOLLAR)
end

-- Reserves a granted call's worst cost.
function spend.reserve(keys, attempt, conversation, epoch, stake)
  if not stake or not stake.pico then return end
  redis.call('HSET', keys.stakes, attempt, cjson.encode({pico = string.format('%.0f', stake.pico), month = stake.month,
    named_month = stake.named_month, conversation = conversation, epoch = epoch}))
  commit(keys, stake, stake.pico)
end

-- Replaces a reservation with the real cost. With no `cost` the worst case stays spent, as it does when the usage
-- was `guessed`, since a guess may miss hidden reasoning.
function spend.settle(keys, attempt, cost, guessed)
  local stored = redis.call('HGET', keys.stakes, attempt)
  if not stored then return end
  redis.call('HDEL', keys.stakes, attempt)
  local stake = cjson.decode(stored)
  if cost and (not guessed or cost > tonumber(stake.pico)) then
    commit(keys, stake, cost - stake.pico)
  else
    redis.call('HINCRBY', keys.totals, 'worst_case_pico', string.format('%.0f', stake.pico - (cost or 0)))
  end
end

local function has_calls_in_flight(keys)
  for _, stored in ipairs(redis.call('HVALS', keys.stakes)) do
    local stake = cjson.decode(stored)
    if runs.is_current(keys, stake.conversation, stake.epoch) then return true end
  end
  return false
end

-- Stops a run with no cap that has passed the limit which runs/consent.py set for it.
local function check_overrun(keys, limit)
  local spent = run_spent(keys)
  if spent <= limit then return nil end
  redis.call('HSET', keys.run, 'state', 'stopped', 'remedy', 'resume_with_yes', 'reason', string.format(
    'it has spent %s, which is above ask_above_usd and over three times what was expected', dollars(spent)))
  return 'capped'
end

local function why_capped(keys, committed, stake, cap)
  local spent = run_spent(keys)
  local held = committed > spent and string.format(
    ', %s is held for calls that may have been billed without saying how much,', dollars(committed - spent)) or ''
  return string.format('%s is spent%s and the next call might have cost %s; together, %s would pass the cap of $%.10g',
    dollars(spent), held, dollars(stake.pico), dollars(committed + stake.pico), cap / PICO_PER_DOLLAR)
end

-- Returns nil if a stake fits under the run's cap. Otherwise it returns
--   'unpriced'    the call's cost is not known
--   'wait'        calls in flight may cost less than they reserved, and leave room
--   'capped'      it cannot fit, or a run with no cap is far over its plan, and this function has stopped the run
function spend.check_run_cap(keys, stake)
  if not stake then return nil end
  local limits = redis.call('HMGET', keys.run, 'max_cost_pico', 'overrun_pico')
  local cap, overrun = tonumber(limits[1]), tonumber(limits[2])
  if not cap then return overrun and check_overrun(keys, overrun) end
  if not stake.pico then return 'unpriced' end
  local sums = redis.call('HMGET', keys.totals, 'committed_pico', 'largest_stake_pico')
  if stake.pico > (tonumber(sums[2]) or 0) then  -- the scheduler leaves room for it
    redis.call('HSET', keys.totals, 'largest_stake_pico', string.format('%.0f', stake.pico))
  end
  local committed = tonumber(sums[1]) or 0
  if committed + stake.pico <= cap then return nil end
  if has_calls_in_flight(keys) then return 'wait' end
  redis.call('HSET', keys.run, 'state', 'capped', 'reason', why_capped(keys, committed, stake, cap))
  return 'capped'
end

return spend
