-- Grants a desk's first waiters what fits now, in order, and posts a ticket for the first that must wait.
-- args: route, desk, run, keys (the run's), lease_seconds,
--       waiters [{attempt, conversation, epoch, rank, arrived, amounts, least, prefix, row, stake}]
-- reply: {account, answers: {attempt: {result, ...}}, wait}, where a result is granted, halted, too_large,
--        exhausted, unpriced or month_spent, and `wait` is the seconds until the desk should ask again unless it is woken
local route, keys = args.route, args.keys
local account = load_account(account_of(route.credential))
local leases, deadlines = account_key(account.id, ':leases'), account_key(account.id, ':deadlines')
local run = redis.call('HMGET', keys.run, 'state', 'priority')
local priority = run[2] or '0'
local ALONE_SECONDS = 10  -- the longest that others wait for a call that goes first

-- After a silence it may be Redis that was away, so living workers get time to renew first.
local function free_dead_leases()
  if now - (account.asked_at or 0) > args.lease_seconds / 3 then account.awake_since = now end
  account.asked_at = now
  if now - account.awake_since <= args.lease_seconds / 3 then return end
  for _, attempt in ipairs(redis.call('ZRANGEBYSCORE', deadlines, '-inf', now)) do
    local lease = remove_lease(account.id, attempt)
    if lease then end_lease(account, lease) end
  end
end

local function refusal(pools, waiter)
  for _, pool in ipairs(pools) do
    for name, meter in pairs(pool.meters) do
      local least, amount = waiter.least[meter.dimension], waiter.amounts[meter.dimension]
      if applies(meter, route) and meter.source ~= 'feel' and least > capacity(meter) then
        return {result = 'too_large', meter = name, amount = least, capacity = capacity(meter)}
      end
      -- A day's limit refills too slowly to wait for.
      if applies(meter, route) and meter.period > 60 and wait_for(meter, amount, 0, route.headroom) > 0 then
        return {result = 'exhausted', meter = name, capacity = capacity(meter),
          full_in = (capacity(meter) - meter.level) / rate(meter)}
      end
    end
  end
end

-- The limits that a pool's leader has shown are no reason to refuse a model that has shown none: it tries alone.
local function outgrows_shared_pool(pool)
  if route.own_pool or not pool.leader or account.models[route.model] then return false end
  for _, waiter in ipairs(args.waiters) do
    local answer = refusal({pool}, waiter)
    if answer and pool.meters[answer.meter].source == 'provider' then return true end
  end
  return false
end

-- What we know of an idle pool is old: one call goes alone, and its headers bring it up to date.
-- If nobody has even asked, its trouble may be over and its limits raised, which a call refused here would never learn.
local function doubt_if_idle(pool)
  local long, asked_at = math.max(60, route.burst), pool.asked_at or now
  pool.asked_at = now
  if pool.in_flight > 0 or now - (pool.heard_at or 0) <= long then return end
  pool.ramp, pool.stale = 1, true
  if now - asked_at <= long then return end
  pool.strikes, pool.troubled_since, pool.faulted = 0, nil, nil
  for name, meter in pairs(pool.meters) do
    if meter.source == 'provider' then pool.meters[name] = nil end
  end
  configure(pool, route.pools[1].stated)
end

-- A 429 comes at once, so the ramp that follows one need not wait for slow replies.
local function widen_ramp(pool)
  if pool.calm_since and now - pool.calm_since >= ALONE_SECONDS then
    pool.ramp, pool.calm_since = 2 * math.min(pool.ramp, pool.in_flight + 1), now
  end
end

local function held_against(month)
  local held = 0
  for _, stored in ipairs(redis.call('HVALS', leases)) do
    local lease = cjson.decode(stored)
    if lease.month == month then held = held + lease.pico end
  end
  return held
end

-- The answer that a spend cap gives, and whether the call must first wait for those in flight.
local function spend_refusal(stake)
  if stake and stake.month_cap then
    if not stake.pico then return {result = 'unpriced'} end
    local spent = tonumber(redis.call('GET', stake.month)) or 0
    if spent + stake.pico > stake.month_cap then
      if spent - held_against(stake.month) + stake.pico <= stake.month_cap then return nil, true end
      return {result = 'month_spent', spent = spent}
    end
  end
  local finding = against_cap(keys, stake)
  if finding == 'capped' then run[1] = 'capped' end
  if finding == 'wait' then return nil, true end
  return finding and {result = finding == 'capped' and 'halted' or finding}
end

local function wait_of(pools, ticket, prefix)
  local longest, wakeable = 0, false
  for _, pool in ipairs(pools) do
    local ahead = ahead_in(account, pool, ticket)
    longest = math.max(longest, (pool.paused_until or 0) - now)
    if pool.ramp and pool.in_flight + ahead.in_flight >= pool.ramp
        and (pool.in_flight == 0 or now - pool.granted_at < ALONE_SECONDS or ahead.in_flight > 0) then
      longest, wakeable = math.huge, true
    end
    for _, meter in pairs(pool.meters) do
      if applies(meter, route) then
        local wait, sooner = wait_for(meter, ticket.amounts[meter.dimension], ahead[meter.dimension], route.headroom)
        longest, wakeable = math.max(longest, wait), wakeable or sooner
      end
    end
  end
  if prefix and redis.call('GET', prefix) == 'warming' then return math.huge, true end
  return longest, wakeable
end

local function grant(pools, waiter, prefix)
  local lease = draw(pools, route, waiter.amounts)
  if waiter.stake and waiter.stake.month_cap then lease.month, lease.pico = waiter.stake.month, waiter.stake.pico end
  redis.call('HSET', leases, waiter.attempt, cjson.encode(lease))
  redis.call('ZADD', deadlines, now + args.lease_seconds, waiter.attempt)
  redis.call('EXPIRE', leases, DAY)
  redis.call('EXPIRE', deadlines, DAY)
  redis.call('HSET', keys.unanswered, waiter.attempt, waiter.row)
  hold_stake(keys, waiter.attempt, waiter.conversation, waiter.epoch, waiter.stake)
  if prefix then redis.call('SET', prefix, 'warming', 'NX', 'EX', ALONE_SECONDS) end
  count_served(account, args.run, priority, waiter.amounts[route.main_dimension])
end

free_dead_leases()
drop_silent(account)
join(account, args.run, priority)
local pools = pools_of(account, route)
if outgrows_shared_pool(pools[1]) then
  account.models[route.model] = {pool = 'model:' .. route.model, left = {}, agreed = 0, odd = 0, on_trial = true}
  pools = pools_of(account, route)
end
speed_up(pools[1], route)
widen_ramp(pools[1])
doubt_if_idle(pools[1])

local names = {}
for _, pool in ipairs(pools) do names[pool.name] = true end
local was_posted, gave_way = account.tickets[args.desk], #args.waiters == 0
account.tickets[args.desk] = nil

local answers, wait = {}, nil
for _, waiter in ipairs(args.waiters) do
  local answer, short_of_money
  if redis.call('HEXISTS', leases, waiter.attempt) == 1 then
    answer = {result = 'granted'}  -- the reply to an earlier ask was lost
  elseif run[1] ~= 'running' or not is_current(keys, waiter.conversation, waiter.epoch) then
    answer = {result = 'halted'}
  else
    answer = refusal(pools, waiter)
    if not answer then answer, short_of_money = spend_refusal(waiter.stake) end
  end
  if answer then
    gave_way = true
  else
    local ticket = {run = args.run, priority = priority, rank = storable(waiter.rank), arrived = storable(waiter.arrived),
      amounts = waiter.amounts, pools = names, seen = now}
    local prefix = waiter.prefix and account_key(account.id, ':prefix:' .. waiter.prefix)
    wait, ticket.wakeable = wait_of(pools, ticket, prefix)
    if short_of_money then wait, ticket.wakeable = math.huge, true end
    if wait > 0 then
      account.tickets[args.desk] = ticket
      break
    end
    grant(pools, waiter, prefix)
    answer = {result = 'granted'}
  end
  answers[waiter.attempt] = answer
end

if was_posted and gave_way then wake(account.id) end
if (pools[1].paused_until or 0) > now and run[1] == 'running' then
  redis.call('HSET', keys.run, 'pause', pools[1].pause, 'paused_until', pools[1].paused_until)
end
save_account(account)
wait = math.min(wait or 0, SILENT_SECONDS / 3, args.lease_seconds / 6)
return cjson.encode({account = account.id, answers = answers, wait = wait})
