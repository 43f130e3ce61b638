-- Works out which limit a 429 came from, and changes the pool so that it does not happen again. In order, it may be
--   calls at once           the 429 says so, or always comes at the same number of them (concurrency.lua)
--   requests by the second  more than a second's share had just been sent, with most of the minute's left
--   a sliding window        the wait is far longer than a bucket would need, or is a little longer again and again
--   a fixed window's edge   it is not where we thought (fixed_window.lua)
--   a limit that we know    the headers show that it had run out, and have corrected its meter
--   a limit that we do not  then the rate is measured (adaptive_rate.lua)
--
-- It adds to a pool: request_slice, shape and slides (429s showed the sliding window), found_at (when 429s last
-- showed either), and `overruns`, a count that fades from `overrun_at`.
-- `call` is described in settle.lua.
local now = require('store.now')
local accounts = require('account')
local adaptive_rate = require('adaptive_rate')
local breaker = require('circuit_breaker')
local charging_rule = require('charging_rule')
local concurrency = require('concurrency')
local fixed_window = require('fixed_window')
local headers = require('headers')
local meters = require('meter')
local samples = require('header_sample')
local sliding_window = require('sliding_window')

local refusal = {}

local SECOND = 1 / 60  -- as a share of the window
local SLICE_DECREASE, SMALLEST_SLICE = 4, SECOND / 4
local SLICE_USED = 0.7  -- of a second's share, since the count of recent calls fades

local DRAWN_DOWN = 0.5  -- the share of a limit that we must have used, for its window to be what refused us
local LONG_WAIT_SHARE = 0.1  -- of the window; one such wait is enough, where the meter is a bucket
local CHARGE_DOUBT = 1.5  -- the call may have cost this many times its reservation
local OVERRUNS_TO_SLIDE, OVERRUN_WINDOWS = 4, 8

local function shown(call, dimension)
  for _, reading in ipairs(call.readings) do
    if reading.dimension == dimension and reading.remaining and not meters.is_daily(reading) then return reading end
  end
end

-- Returns whether the 429 shows that requests are limited over a shorter time than we thought, and shortens ours.
local function narrow_slice(pool, mark, call)
  local meter, route = pool.meters.requests, call.route
  if not meter or not mark or (call.refused_for or 'requests') ~= 'requests' or headers.explain_429(call) then
    return false
  end
  local slice = pool.request_slice or route.request_slice
  if slice then
    if not call.refused_for or slice <= SMALLEST_SLICE then return false end
    pool.request_slice = slice > SECOND and SECOND or slice / SLICE_DECREASE
  else
    local spent = not shown(call, 'requests') and mark.level < DRAWN_DOWN * meters.capacity(meter)
    if spent or (mark.recent or 0) < SLICE_USED * SECOND * meters.capacity(meter) then return false end
    pool.request_slice = SECOND
  end
  pool.found_at = now
  accounts.apply_findings(pool, route)
  meter.level, meter.low = 0, 0
  return true
end

-- The meter that a 429 names, or else the one that its headers show to have run out, or nil.
local function refusing_meter(pool, call)
  local meter = pool.meters[call.refused_for or headers.explain_429(call) or '']
  return meter and meter.shape ~= 'slots' and meter or nil
end

-- How much longer the provider makes us wait than an empty bucket would, in seconds.
local function wait_beyond_a_bucket(pool, meter, call)
  local told = call.retry_after or 0
  if told % 1 == 0 then told = told - 1 end  -- whole seconds are rounded up
  if told > meter.burst then return 0 end  -- no window of ours explains that
  local seconds = math.max(told, now - (pool.troubled_since or now))
  return seconds - CHARGE_DOUBT * call.reserved[meter.dimension] / meters.rate(meter)
end

-- Returns whether the 429 shows a sliding window, and makes the pool one. That is safe for any other shape too.
local function find_sliding_window(pool, meter, call)
  local route = call.route
  if not meter or meter.shape == 'sliding' or route.window or pool.shape == 'bucket' or meter.holds
      or meter.burst < route.burst or meter.dimension == 'output_tokens'  -- output can run into a long debt
      or meter.level > DRAWN_DOWN * meters.capacity(meter) then
    return false
  end
  local beyond = wait_beyond_a_bucket(pool, meter, call)
  if beyond <= 0 then return false end
  local kept = math.exp(-(now - (pool.overrun_at or now)) / (OVERRUN_WINDOWS * route.burst))
  pool.overruns, pool.overrun_at = (pool.overruns or 0) * kept + 1, now
  local is_long = meter.shape == 'bucket' and beyond > LONG_WAIT_SHARE * meter.burst
  if not is_long and pool.overruns < OVERRUNS_TO_SLIDE then return false end
  pool.shape, pool.slides, pool.votes, pool.overruns, pool.meters.felt = 'sliding', true, nil, nil, nil
  meter.lowest = 0  -- which late headers will still show when the window has freed up
  pool.found_at = now
  accounts.apply_findings(pool, route)
  return true
end

-- Handles a 429. Returns whether it began a new pause, and the seconds that it added to the pause.
function refusal.record(pool, lease, marks, call)
  local unexplained = not (call.refused_for or call.retry_after or headers.explain_429(call))
  local is_news = breaker.granted_since_pause(pool, lease)
  -- A place comes free when a call ends, so there is no need to pause.
  if pool.in_flight > 0
      and (call.refused_for == 'in_flight' or (unexplained and is_news and concurrency.explains(pool, lease))) then
    concurrency.lower(pool, lease)
    pool.meters.felt = nil
    return false, 0
  end
  if is_news and pool.strikes == 0 and narrow_slice(pool, marks.requests, call) then
    return true, breaker.hold(pool, call)
  end

  local is_new, seconds = breaker.pause(pool, lease, call)
  if not is_new or call.refused_for == 'in_flight' or fixed_window.align_to_429(pool, marks, call) then
    return is_new, seconds
  end
  local meter = refusing_meter(pool, call)
  if meter and meter.log and pool.strikes == 1 then sliding_window.lengthen(meter.log) end
  local misled = meter and samples.unreliable(meter)
  -- The limit that a 429 names has run out, whatever late headers say. A sliding window frees itself meanwhile.
  if meter and (misled or not shown(call, meter.dimension)) and meter.shape ~= 'sliding'
      and (marks[meter.dimension] or meter).window == meter.window then
    headers.correct(meter, -math.max(0, meter.level))
  end
  local undercharged = meter and not shown(call, 'tokens') and charging_rule.read_429(pool, call)
  if undercharged then pool.meters.felt = nil end
  if not (find_sliding_window(pool, meter, call) or undercharged or misled or headers.explain_429(call)) then
    adaptive_rate.slow_down(pool, call.route, call.refused_for)
  end
  return is_new, seconds
end

return refusal
