-- A lease: what one call in flight has reserved. Its worker renews it, so a dead worker's leases expire.
--
-- A lease is {at, beside, pools: [{name, marks: {meter name: mark}}]}, and under a monthly cap also {month, pico}.
-- `beside` is the number of other calls that were in flight at its grant.
-- Two keys beside the account hold them, by attempt id: the hash ":leases", and the sorted set ":deadlines".
local now = require('store.now')
local outage = require('store.outage')
local accounts = require('account')
local meters = require('meter')

local leases = {}

local SAME_TIME_SECONDS = 1e-3  -- a time loses its last digits in format 1's JSON

-- Reserves `amounts` (by dimension) on every meter of these pools, and returns the lease.
function leases.open(pools, route, amounts)
  local lease = {at = now, beside = pools[1].in_flight, pools = {}}
  for index, pool in ipairs(pools) do
    local marks = {}
    for name, meter in pairs(pool.meters) do
      if meters.applies(meter, route) then marks[name] = meters.take(meter, amounts[meter.dimension]) end
    end
    pool.in_flight, pool.granted_at = pool.in_flight + 1, now
    lease.pools[index] = {name = pool.name, marks = marks}
  end
  return lease
end

-- Ends a lease's reservations. With no `charged` its tokens stay spent, since the provider may have had the call.
-- `lag` is the seconds from the grant to sending.
function leases.close(account, lease, charged, lag)
  for _, entry in ipairs(lease.pools) do
    local pool = accounts.pool(account, entry.name)
    pool.in_flight = math.max(0, pool.in_flight - 1)
    for name, mark in pairs(entry.marks) do
      local meter = pool.meters[name]
      if meter and math.abs(meter.born - mark.born) < SAME_TIME_SECONDS then
        local counts_output = meter.dimension == 'tokens' or meter.dimension == 'output_tokens'
        meters.release(meter, mark, charged and charged[meter.dimension] or mark.amount,
          counts_output and charged and charged.output_tokens or 0, lag or 0)
        meters.refill(meter)
      else
        entry.marks[name] = nil  -- the meter that it took from is gone
      end
    end
  end
end

-- Stores a lease, which expires in `seconds` unless it is renewed.
function leases.store(account_id, attempt, lease, seconds)
  local stored, deadlines = accounts.key(account_id, ':leases'), accounts.key(account_id, ':deadlines')
  redis.call('HSET', stored, attempt, cmsgpack.pack(lease))
  redis.call('ZADD', deadlines, now + seconds, attempt)
  redis.call('EXPIRE', stored, accounts.TTL_SECONDS)
  redis.call('EXPIRE', deadlines, accounts.TTL_SECONDS)
end

function leases.exists(account_id, attempt)
  return redis.call('HEXISTS', accounts.key(account_id, ':leases'), attempt) == 1
end

-- Deletes a stored lease and returns it. Returns false if it has expired or been settled already.
function leases.remove(account_id, attempt)
  local stored = redis.call('HGET', accounts.key(account_id, ':leases'), attempt)
  redis.call('HDEL', accounts.key(account_id, ':leases'), attempt)
  redis.call('ZREM', accounts.key(account_id, ':deadlines'), attempt)
  return stored and accounts.decode(stored)
end

-- Closes the leases that were not renewed in time.
function leases.close_expired(account, lease_seconds)
  account.awake_since = outage.awake_since(account.asked_at or 0, account.awake_since, lease_seconds)
  account.asked_at = now
  if not outage.grace_is_over(account.awake_since, lease_seconds) then return end
  for _, attempt in ipairs(redis.call('ZRANGEBYSCORE', accounts.key(account.id, ':deadlines'), '-inf', now)) do
    local lease = leases.remove(account.id, attempt)
    if lease then leases.close(account, lease) end
  end
end

-- The picodollars that calls in flight hold against a monthly cap. `month` is the key of its counter.
function leases.held_pico(account_id, month)
  local held = 0
  for _, stored in ipairs(redis.call('HVALS', accounts.key(account_id, ':leases'))) do
    local lease = accounts.decode(stored)
    if lease.month == month then held = held + lease.pico end
  end
  return held
end

return leases
