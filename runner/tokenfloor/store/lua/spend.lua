-- Spend caps. A call's worst case is held from its grant until its row is written, and for good if no answer comes.
-- Money is in whole picodollars. A stake is {pico, and for a model's call: month (its key's counter), month_cap}.
local MONTH_KEPT_SECONDS = 62 * 86400

local function commit(keys, month, pico)
  if pico == 0 then return end
  local amount = string.format('%.0f', pico)
  redis.call('HINCRBY', keys.totals, 'committed_pico', amount)
  if month then
    redis.call('INCRBY', month, amount)
    redis.call('EXPIRE', month, MONTH_KEPT_SECONDS)
  end
end

local function hold_stake(keys, attempt, conversation, epoch, stake)
  if not stake or not stake.pico then return end
  redis.call('HSET', keys.stakes, attempt,
    cjson.encode({pico = string.format('%.0f', stake.pico), month = stake.month, conversation = conversation, epoch = epoch}))
  commit(keys, stake.month, stake.pico)
end

-- With no `cost`, the worst case stands.
local function settle_stake(keys, attempt, cost)
  local stored = redis.call('HGET', keys.stakes, attempt)
  if not stored then return end
  redis.call('HDEL', keys.stakes, attempt)
  local stake = cjson.decode(stored)
  if cost then commit(keys, stake.month, cost - stake.pico) end
end

local function awaits_answers(keys)
  for _, stored in ipairs(redis.call('HVALS', keys.stakes)) do
    local stake = cjson.decode(stored)
    if is_current(keys, stake.conversation, stake.epoch) then return true end
  end
  return false
end

-- Says why a stake cannot be held under the run's cap: 'unpriced', 'wait' while calls in flight may leave room,
-- or 'capped', and then the run has been stopped.
local function against_cap(keys, stake)
  local cap = tonumber(redis.call('HGET', keys.run, 'max_cost_pico'))
  if not cap or not stake then return nil end
  if not stake.pico then return 'unpriced' end
  if (tonumber(redis.call('HGET', keys.totals, 'committed_pico')) or 0) + stake.pico <= cap then return nil end
  if awaits_answers(keys) then return 'wait' end
  redis.call('HSET', keys.run, 'state', 'capped', 'reason',
    string.format('the next call might have cost $%.4f, which would pass the cap of $%g', stake.pico / 1e12, cap / 1e12))
  return 'capped'
end
