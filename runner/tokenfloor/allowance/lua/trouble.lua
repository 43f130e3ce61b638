-- A 429, or a string of 5xx, pauses everyone on a pool. Afterwards one call goes, then two, and so on.
local FAULTS_TO_PAUSE, FULL_RAMP = 5, 128
local LONGEST_BACKOFF_SECONDS = 60

-- Calls that were already on their way when a pause began add nothing to it but a later retry-after.
local function pause(pool, lease, call)
  local fresh = lease.at > (pool.paused_at or 0)
  local seconds = call.retry_after or 0
  if fresh then
    local backoff = call.route.burst / 60 * 2 ^ math.min(pool.strikes, 6)
    if not call.retry_after or pool.strikes > 0 then
      seconds = math.max(seconds, math.min(backoff, call.route.burst / 2, LONGEST_BACKOFF_SECONDS))
    end
    pool.strikes, pool.paused_at, pool.ramp, pool.wary = pool.strikes + 1, now, 1, true
    pool.troubled_since = pool.troubled_since or now
  end
  local added = math.max(0, now + seconds - math.max(now, pool.paused_until or 0))
  if added > 0 then pool.paused_until, pool.pause = now + seconds, call.reason end
  -- After 5xx or silence, only replies show that calls get through.
  pool.calm_since = call.result == 'refused' and pool.ramp and pool.paused_until or nil
  return fresh, added
end

-- Faults count once for each conversation: one request that always breaks the server is no outage.
local function is_outage(pool, call)
  pool.faulted = pool.faulted or {}
  local count = 0
  for _ in pairs(pool.faulted) do count = count + 1 end
  if count >= FAULTS_TO_PAUSE then return true end
  if not pool.faulted[call.caller] then count = count + 1 end
  pool.faulted[call.caller] = true
  return count >= FAULTS_TO_PAUSE
end

local function recover(pool, lease)
  pool.heard_at, pool.stale, pool.faulted = now, nil, nil
  if lease.at <= (pool.paused_at or 0) then return end
  pool.strikes, pool.troubled_since = 0, nil
  local limits_known = next(pool.meters) ~= nil
  if pool.ramp and (pool.wary or not limits_known) and pool.ramp < FULL_RAMP then
    pool.ramp = pool.ramp + 1
  else
    pool.ramp, pool.wary, pool.calm_since = nil, nil, nil
  end
end

local function headers_explain(call, amounts)
  for _, reading in ipairs(call.readings) do
    if reading.remaining and reading.remaining - reading.coarseness < amounts[reading.dimension] then return true end
  end
  return false
end
