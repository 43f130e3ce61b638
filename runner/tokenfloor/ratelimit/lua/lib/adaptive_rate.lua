-- Finds a rate limit from 429s alone, when no header explains them.
--
-- At two 429s in a row the provider's bucket was empty, so what it accepted between them gives its rate.
-- The pool gets one more meter, `felt`, whose limit falls at each 429 and rises with time. Its extra fields:
--   accepted, calls, since     what the provider has accepted since the last measurement began
--   measured                   the limit comes from a measurement, and is not just a guess
--   base                       the limit before `speed_up` raises it; this is what users are shown
--   slowed_to, slowed_at       the limit after the latest 429, and its time
--   untried                    no call has been answered at this limit yet
-- The pool keeps `lately` and `calls_lately`: the amount and the calls accepted in about one window, up to `lately_at`.
local now = require('store.now')
local meters = require('meter')

local adaptive_rate = {}

local MINUTE = 60
local CALLS_TO_MEASURE = 10  -- with fewer, the size of a single call would decide the rate
local BURSTS_PER_WINDOW = 10  -- the provider's bucket size is unknown, so ours is small and calls go evenly

local GUESS_DECREASE = 0.7  -- the cut at a 429, when there is nothing to measure
local MEASURED_SHARE = 0.95  -- stay just under a measured rate
local LARGEST_DECREASE = 0.25  -- a measurement that spans an idle time is far too low

local GUESS_INCREASE_PER_CALL = 1.05  -- a guess may be far too low, so it rises with each answer
local GUESS_INCREASE_PER_WINDOW, MAX_WINDOWS = 4, 10  -- and with time; the cap keeps the power finite
local MEASURED_INCREASE = 0.05  -- times the square of the windows since the 429: slow at first, then faster
local NEEDLESS_INCREASE = 64  -- a limit that has risen this many times with no 429 is limiting nothing

local function known_limit(pool, dimension)
  local meter = pool.meters[dimension]
  return meter and meter.limit
end

-- Counts a call that the provider answered.
function adaptive_rate.count_accepted(pool, route, charged)
  local kept = math.exp(-(now - (pool.lately_at or now)) / route.burst)
  pool.lately = (pool.lately or 0) * kept + charged[route.main_dimension]
  pool.calls_lately, pool.lately_at = (pool.calls_lately or 0) * kept + 1, now
  local meter = pool.meters.felt
  if not meter then return end
  meter.accepted, meter.calls, meter.untried = meter.accepted + charged[meter.dimension], meter.calls + 1, nil
  if not meter.measured then meter.base = meter.base * GUESS_INCREASE_PER_CALL end
end

-- Lowers the rate after a 429. The first guess is a share of the known limit, or else the recent rate.
-- `named` is the dimension that the 429 speaks of, if any.
function adaptive_rate.slow_down(pool, route, named)
  local meter = pool.meters.felt
  if meter and meter.untried then return end
  if not meter then
    local dimension = (named == 'requests' or known_limit(pool, named or '')) and named or route.main_dimension
    local known, lately = known_limit(pool, dimension), dimension == 'requests' and pool.calls_lately or pool.lately
    if not known and (pool.calls_lately or 0) < CALLS_TO_MEASURE then return end
    meter = meters.new({dimension = dimension, shape = 'bucket', period = MINUTE,
      limit = known and GUESS_DECREASE * known or lately * MINUTE / route.burst,
      burst = route.burst / BURSTS_PER_WINDOW})
    meter.source, meter.accepted, meter.calls, meter.since = 'feel', 0, 0, now
    pool.meters.felt = meter
  elseif meter.calls >= CALLS_TO_MEASURE then
    local measured_limit = MEASURED_SHARE * meter.accepted * MINUTE / (now - meter.since)
    meter.limit = math.max(LARGEST_DECREASE * meter.limit, measured_limit)
    meter.measured, meter.accepted, meter.calls, meter.since = true, 0, 0, now
  else
    meter.limit = GUESS_DECREASE * meter.limit
  end
  meter.limit = math.max(1, meter.limit)
  meter.base, meter.slowed_to, meter.slowed_at = meter.limit, meter.limit, now
  meter.untried, meter.level, meter.low = true, 0, 0
end

-- Raises the rate with the time since the last 429, and drops the meter once it limits nothing.
function adaptive_rate.speed_up(pool, route)
  local meter = pool.meters.felt
  if not meter then return end
  local windows = (now - meter.slowed_at) / route.burst
  if meter.measured then
    meter.limit = meter.base * (1 + MEASURED_INCREASE * windows ^ 2)
  else
    meter.limit = meter.base * GUESS_INCREASE_PER_WINDOW ^ math.min(windows, MAX_WINDOWS)
  end
  if meter.limit > (known_limit(pool, meter.dimension) or NEEDLESS_INCREASE * meter.slowed_to) then
    pool.meters.felt = nil
  end
end

return adaptive_rate
