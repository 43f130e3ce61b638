-- A pool's circuit breaker. A 429, or a string of 5xx, pauses every worker.
-- Afterwards one call goes, then two, and so on.
--
-- A pool is in one of four states, which its fields give:
--   PROBING   stale, and ramp = 1    It is new or was idle. One call goes alone, and its headers set the meters.
--   NORMAL    no ramp                Only the meters hold calls back.
--   PAUSED    paused_until > now     Nothing is granted.
--   RAMPING   ramp = N               At most N calls are in flight (slow start).
--
--   From      Event                                                    To         Function
--   any       nothing in flight, and no answer for a minute            PROBING    probe_if_idle
--   PROBING   a call is answered, and the limits are known             NORMAL     record_success
--   PROBING   a call is answered, and no limit is known                RAMPING    record_success
--   any       a 429 about the rate limit (providers/errors.py: wait)   PAUSED     pause
--   any       a 5xx or no answer, in five conversations in a row       PAUSED     record_fault, then pause
--   PAUSED    paused_until passes                                      RAMPING    (N is 1)
--   RAMPING   a call is answered                                       N + 1      record_success
--   RAMPING   10 s without another 429, if a 429 caused the pause      up to 2 N  widen_ramp
--   RAMPING   a call is answered, and N has reached 128                NORMAL     record_success
--   RAMPING   a limit becomes known, if no pause started the ramp      NORMAL     record_success
-- A probe does not cut a pause short, and the probe of a pool that was ramping up after a pause leads to RAMPING.
--
-- Its other fields (times are in seconds):
--   strikes, troubled_since    the pauses since the last answer, and when the first began
--   paused_at, pause           when the latest pause began, and its reason
--   wary                       a pause started the ramp
--   calm_since                 when the ramp after a 429 began or was last widened
--   faulted                    the conversations that have had a fault since the last answer
--   width, filled_at           the most calls at once that may be tried now, and when that many first were
--   heard_at, asked_at         when a call was last answered, and last asked for
local now = require('store.now')
local accounts = require('account')
local meters = require('meter')

local breaker = {}

local FAULTS_TO_PAUSE = 5  -- in different conversations: one request that always breaks the server is no outage
local FULL_RAMP = 128  -- a provider that takes this many calls at once has recovered
local RAMP_STEP_SECONDS = 10  -- the longest that others wait for a slow call that went first
local IDLE_SECONDS = 60  -- after a whole rate limit window with no answer, what we know is out of date
local FINDING_SECONDS = 7 * 86400  -- nothing can disprove a window or a slice that 429s showed, so it is found again

-- Calls at once start at 8, and double each time that a 429 has had time to come back: 0.1 s, for a minute's window.
local FIRST_WIDTH, WIDENINGS_PER_WINDOW, MIN_WIDENING_SECONDS, MAX_WIDENING_SECONDS = 8, 600, 0.05, 0.1

-- The backoff starts at a sixtieth of the window and doubles up to half of it: from 1 s to 30 s, for a minute.
local FIRST_BACKOFFS_PER_WINDOW, LONGEST_BACKOFFS_PER_WINDOW = 60, 2
local MAX_DOUBLINGS = 6  -- which is enough to reach the longest
local MAX_BACKOFF_SECONDS = 60  -- however long the window

local function backoff_seconds(pool, route)
  local doubled = route.burst / FIRST_BACKOFFS_PER_WINDOW * 2 ^ math.min(pool.strikes, MAX_DOUBLINGS)
  return math.min(doubled, route.burst / LONGEST_BACKOFFS_PER_WINDOW, MAX_BACKOFF_SECONDS)
end

-- A call that was already on its way when the latest pause began says nothing of how the provider is now.
local function granted_since_pause(pool, lease) return lease.at > (pool.paused_at or 0) end
breaker.granted_since_pause = granted_since_pause

local function extend_pause(pool, seconds, reason)
  local added = math.max(0, now + seconds - math.max(now, pool.paused_until or 0))
  if added > 0 then pool.paused_until, pool.pause = now + seconds, reason end
  return added
end

-- Pauses the pool with no ramp afterwards, for a 429 whose cause a meter now covers. Returns the seconds added.
function breaker.hold(pool, call)
  pool.paused_at = now
  return extend_pause(pool, call.retry_after or 0, call.reason)
end

-- Pauses the pool for the call's retry-after, or for a backoff if it has none or the last pause did not help.
-- Returns whether this is a new pause, and the seconds that it added.
function breaker.pause(pool, lease, call)
  local is_new = granted_since_pause(pool, lease)
  local seconds = call.retry_after or 0
  if is_new then
    if not call.retry_after or pool.strikes > 0 then seconds = math.max(seconds, backoff_seconds(pool, call.route)) end
    pool.strikes, pool.paused_at, pool.ramp, pool.wary = pool.strikes + 1, now, 1, true
    pool.troubled_since = pool.troubled_since or now
  end
  local added = extend_pause(pool, seconds, call.reason)
  -- After 5xx or silence, only answers show that calls get through, so time alone does not widen the ramp.
  pool.calm_since = call.result == 'refused' and pool.ramp and pool.paused_until or nil
  return is_new, added
end

-- Counts a 5xx or a missing answer, once for each conversation. Returns whether the provider seems to be down.
function breaker.record_fault(pool, conversation)
  pool.faulted = pool.faulted or {}
  local count = 0
  for _ in pairs(pool.faulted) do count = count + 1 end
  if count >= FAULTS_TO_PAUSE then return true end
  if not pool.faulted[conversation] then count = count + 1 end
  pool.faulted[conversation] = true
  return count >= FAULTS_TO_PAUSE
end

-- Counts an answer. Each lets one more call in flight, so the ramp doubles with each round of replies.
function breaker.record_success(pool, lease)
  pool.heard_at, pool.stale, pool.faulted = now, nil, nil
  if not granted_since_pause(pool, lease) then return end
  pool.strikes, pool.troubled_since = 0, nil
  local limits_known = next(pool.meters) ~= nil
  if pool.ramp and (pool.wary or not limits_known) and pool.ramp < FULL_RAMP then
    pool.ramp = pool.ramp + 1
  else
    pool.ramp, pool.wary, pool.calm_since = nil, nil, nil
  end
end

-- Doubles the ramp as time passes. A 429 comes at once, so a call that is still in flight was accepted.
function breaker.widen_ramp(pool)
  if pool.calm_since and now - pool.calm_since >= RAMP_STEP_SECONDS then
    pool.ramp, pool.calm_since = 2 * math.min(pool.ramp, pool.in_flight + 1), now
  end
end

local function idle_seconds(route) return math.max(IDLE_SECONDS, route.burst) end

-- Whether the pool has had an answer so lately that what we know of it still holds.
function breaker.is_known(pool, route) return now - (pool.heard_at or 0) <= idle_seconds(route) end

-- Makes the next call on a new or idle pool go alone.
function breaker.probe_if_idle(pool, route)
  local asked_at = pool.asked_at or now
  pool.asked_at = now
  if pool.in_flight > 0 or breaker.is_known(pool, route) then return end
  pool.ramp, pool.stale, pool.width, pool.filled_at = 1, true, nil, nil
  if now - asked_at <= idle_seconds(route) then return end
  -- Nobody has even asked. The limits may have been raised since, which a call that we reject would never find out.
  pool.strikes, pool.troubled_since, pool.faulted = 0, nil, nil
  local doubted = pool.found_at and now - pool.found_at > FINDING_SECONDS
  if doubted then
    if pool.slides then pool.shape = nil end
    pool.found_at, pool.slides, pool.request_slice = nil, nil, nil
  end
  for name, meter in pairs(pool.meters) do
    if meter.source == 'provider' or (doubted and not meters.is_daily(meter)) then pool.meters[name] = nil end
  end
  accounts.apply_config(pool, route.pools[1].stated)
  accounts.apply_findings(pool, route)
end

-- The seconds that are left of a pause, or 0.
function breaker.pause_left(pool) return math.max(0, (pool.paused_until or 0) - now) end

-- The seconds until more calls may be in flight than have been tried so far, or 0.
-- A limit that no header shows then refuses a few calls, and not all that a full bucket would let go.
function breaker.seconds_to_widen(pool, route)
  local width = pool.width or FIRST_WIDTH
  if pool.in_flight < width then return 0 end
  pool.filled_at = pool.filled_at or pool.granted_at
  local step = math.max(MIN_WIDENING_SECONDS, math.min(MAX_WIDENING_SECONDS, route.burst / WIDENINGS_PER_WINDOW))
  if now < pool.filled_at + step then return pool.filled_at + step - now end
  pool.width, pool.filled_at = 2 * pool.in_flight, nil
  return 0
end

-- Whether the ramp has no room for a call that has `calls_ahead` waiting in front of it.
function breaker.ramp_is_full(pool, calls_ahead)
  if not pool.ramp or pool.in_flight + calls_ahead < pool.ramp then return false end
  return calls_ahead > 0 or pool.in_flight == 0 or now - pool.granted_at < RAMP_STEP_SECONDS
end

return breaker
