-- Admits calls under the rate limits. It grants a queue's first waiters what fits now, in order, and posts a ticket
-- for the first that must wait. A grant takes tokens, requests and money at once. It is safe to repeat.
--
-- args:
--   route            see lib/account.lua
--   queue_id         names the worker's queue
--   run, keys        the run's id and its Redis keys
--   lease_seconds    how long a grant lasts unless it is renewed
--   waiters          a list, which is empty to withdraw the queue's ticket, of
--     attempt, conversation, epoch     whose call it is
--     rank, arrived                    its place in the run: lowest rank first, then earliest (Unix seconds)
--     amounts, least                   by dimension: what to reserve, and the least that the call can take
--     prefix                           see lib/prefix_warming.lua, or false
--     stake                            its worst cost (see store/lua/lib/spend.lua), or false
--     row                              its ledger row, in case no answer is ever recorded
-- reply: {account, answers, wait}
--   answers          by attempt, for the waiters before the first that must wait: {result, ...}, where the result is
--     granted
--     warming                          another call is writing its prefix to the cache, so it steps out of the queue
--     halted                           the run has stopped, or another worker has the conversation
--     too_large {meter, amount, capacity}      it can never fit
--     exhausted {meter, capacity, full_in}     a daily limit is spent, and is full again in that many seconds
--     unpriced                         there is a spend cap, and the model has no price
--     month_spent {spent}              it might pass the key's monthly cap; in picodollars
--   wait             the seconds until the queue should ask again, unless it is woken first
local args = require('store.args')
local now = require('store.now')
local runs = require('store.run')
local spend = require('store.spend')
local accounts = require('account')
local adaptive_rate = require('adaptive_rate')
local breaker = require('circuit_breaker')
local fair_queue = require('fair_queue')
local leases = require('lease')
local meters = require('meter')
local prefixes = require('prefix_warming')

-- A waiting queue asks often enough that its ticket stays posted, and that its silence is not taken for an outage.
local MAX_WAIT_SECONDS = math.min(fair_queue.TICKET_SECONDS / 3, args.lease_seconds / 6)
local WAIT_SLACK_SECONDS = 0.5  -- covers the moments between one wait and the next

local route, keys = args.route, args.keys
local account = accounts.load(accounts.id_of(route.credential))
local run = redis.call('HMGET', keys.run, 'state', 'priority')
local running, priority = run[1] == 'running', run[2] or '0'

-- Returns the answer for a call that no wait would make fit, or nil.
local function limit_rejection(pools, waiter)
  for _, pool in ipairs(pools) do
    for name, meter in pairs(pool.meters) do
      if meters.applies(meter, route) then
        local least, amount = waiter.least[meter.dimension], waiter.amounts[meter.dimension]
        local capacity = meters.capacity(meter)
        if least > capacity and meter.source ~= 'feel' then  -- a limit that we guessed rejects nothing
          return {result = 'too_large', meter = name, amount = least, capacity = capacity}
        end
        -- A daily limit refills too slowly to wait for.
        if meters.is_daily(meter) and meters.wait_for(meter, amount, 0, route.headroom) > 0 then
          return {result = 'exhausted', meter = name, capacity = capacity,
            full_in = (capacity - meter.level) / meters.rate(meter)}
        end
      end
    end
  end
end

-- Whether a waiter would be rejected for a limit that only another model's headers have shown.
local function rejected_for_another_model(pool)
  if route.own_pool or not pool.leader or account.models[route.model] then return false end
  for _, waiter in ipairs(args.waiters) do
    local answer = limit_rejection({pool}, waiter)
    if answer and pool.meters[answer.meter].source == 'provider' then return true end
  end
  return false
end

-- Checks the key's monthly cap and the run's cap. Returns the answer for a call that one rejects,
-- or nil and whether the call must wait for those in flight, which may cost less than their worst case.
local function spend_rejection(stake)
  if stake and stake.month_cap then
    if not stake.pico then return {result = 'unpriced'} end
    local spent = spend.month_spent(stake)
    if spent + stake.pico > stake.month_cap then
      if spent - leases.held_pico(account.id, stake.month) + stake.pico <= stake.month_cap then return nil, true end
      return {result = 'month_spent', spent = spent}
    end
  end
  local finding = spend.check_run_cap(keys, stake)
  if finding == 'unpriced' then return {result = 'unpriced'} end
  if finding == 'capped' then
    running = false
    return {result = 'halted'}
  end
  return nil, finding == 'wait'
end

-- Returns the answer for a call that does not depend on its turn, or nil and whether it waits for money.
local function immediate_answer(pools, waiter)
  if leases.exists(account.id, waiter.attempt) then return {result = 'granted'} end  -- our earlier reply was lost
  if not running or not runs.is_current(keys, waiter.conversation, waiter.epoch) then return {result = 'halted'} end
  local rejection = limit_rejection(pools, waiter)
  if rejection then return rejection end
  if prefixes.is_warming(account, waiter.prefix) then return {result = 'warming'} end
  return spend_rejection(waiter.stake)
end

-- Returns the seconds that a ticket must wait, and whether a call that settles may shorten them.
local function wait_of(pools, ticket)
  local longest = breaker.seconds_to_widen(pools[1], route)
  local wakeable = longest > 0
  for _, pool in ipairs(pools) do
    local ahead = fair_queue.amounts_ahead(account, pool, ticket)
    longest = math.max(longest, breaker.pause_left(pool))
    if breaker.ramp_is_full(pool, ahead.in_flight) then longest, wakeable = math.huge, true end
    for _, meter in pairs(pool.meters) do
      if meters.applies(meter, route) then
        local dimension = meter.dimension
        local wait, sooner = meters.wait_for(meter, ticket.amounts[dimension], ahead[dimension], route.headroom)
        longest, wakeable = math.max(longest, wait), wakeable or sooner
      end
    end
  end
  return longest, wakeable
end

-- Notes that the run is waiting for the rate limit, or behind another run, for store/lua/lib/delays.lua.
local function note_wait(pool, ticket, seconds)
  if seconds == math.huge or breaker.pause_left(pool) > 0 then return end
  local asks_again = now + math.min(seconds, MAX_WAIT_SECONDS)
  local field = fair_queue.is_behind_another_run(account, pool, ticket) and 'outranked_until' or 'held_until'
  redis.call('HSET', keys.run, field, asks_again + WAIT_SLACK_SECONDS)
end

local function grant(pools, waiter)
  local lease, stake = leases.open(pools, route, waiter.amounts), waiter.stake
  if stake and stake.month_cap then lease.month, lease.pico = stake.month, stake.pico end
  leases.store(account.id, waiter.attempt, lease, args.lease_seconds)
  redis.call('HSET', keys.unanswered, waiter.attempt, waiter.row)
  spend.reserve(keys, waiter.attempt, waiter.conversation, waiter.epoch, stake)
  prefixes.start_warming(account, waiter.prefix)
  fair_queue.count_served(account, args.run, priority, waiter.amounts[route.main_dimension])
end

-- 1. Bring the account up to date.
leases.close_expired(account, args.lease_seconds)
fair_queue.drop_expired(account)
fair_queue.join(account, args.run, priority)
local pools = accounts.pools_of(account, route)
if rejected_for_another_model(pools[1]) then
  -- It gets a pool to itself, until its first headers show where it belongs (lib/pool_discovery.lua).
  accounts.add_model(account, route, accounts.own_pool_name(route)).on_trial = true
  pools = accounts.pools_of(account, route)
end
local provider_pool = pools[1]
adaptive_rate.speed_up(provider_pool, route)
breaker.widen_ramp(provider_pool)
breaker.probe_if_idle(provider_pool, route)

-- 2. Answer the waiters in order, up to the first that must wait.
local had_ticket = account.tickets[args.queue_id] ~= nil
account.tickets[args.queue_id] = nil
local answers, wait, gave_way = {}, 0, #args.waiters == 0
for _, waiter in ipairs(args.waiters) do
  local answer, waits_for_money = immediate_answer(pools, waiter)
  if answer then
    gave_way = true
  else
    local ticket = fair_queue.ticket(args.run, priority, waiter, pools)
    wait, ticket.wakeable = wait_of(pools, ticket)
    if waits_for_money then wait, ticket.wakeable = math.huge, true end
    if wait > 0 then
      account.tickets[args.queue_id] = ticket
      note_wait(provider_pool, ticket, wait)
      break
    end
    grant(pools, waiter)
    answer = {result = 'granted'}
  end
  answers[waiter.attempt] = answer
end

-- 3. A ticket that left without taking anything frees what was kept for it. A pause is shown in the run's status.
if had_ticket and gave_way then accounts.wake(account) end
if running and (provider_pool.paused_until or 0) > now then
  redis.call('HSET', keys.run, 'pause', provider_pool.pause, 'paused_until', provider_pool.paused_until)
end
accounts.save(account)
return cjson.encode({account = account.id, answers = answers, wait = math.min(wait, MAX_WAIT_SECONDS)})
