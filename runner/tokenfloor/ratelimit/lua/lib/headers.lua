-- Header reconciliation: corrects a pool's meters by the rate limit headers of a reply.
--
-- A header gives the provider's level at some moment of the call's flight, and we cannot know which of our other calls
-- had arrived by then. So the header is not copied. We work out the range that it should lie in, and go
-- only by the distance that it lies outside. A low header lowers the level at once. A high one may be late or from
-- another replica, so the level rises only when a whole sample of them agrees (header_sample.lua).
--
-- Example. The limit is 60,000 tokens a minute, so the bucket refills by 1,000 a second. It stands at 50,000.
--   0 s   Call A is granted 10,000, which leaves 40,000. Call B is granted 5,000, which leaves 35,000.
--   1 s   A's reply comes, and B is still in flight. Our level has refilled to 36,000.
--   The lowest that A's header should be is 35,000: B overtook A, and nothing had refilled.
--   The highest is 41,500: our level now, plus B's 5,000 that may not have arrived, plus 10% of B for a wrong estimate.
--
--   A's header says   Which is              Our level becomes
--   38,000            in the range          36,000, as it was
--   30,000            5,000 under it        31,000: we undercounted, or someone else uses this account
--   45,000            3,500 over it         36,000 for now; 39,500 if the headers stay that high
--
-- It adds these fields to a meter: `heard` (a header has set its level), `last_gap` (how far the latest was too high),
-- and `drift`, `drift_at` and `drifted_in` (the recent corrections).
-- `reading` and `call` are described in settle.lua, and a `mark` in meter.lua.
local now = require('store.now')
local accounts = require('account')
local charging_rule = require('charging_rule')
local fixed_window = require('fixed_window')
local meters = require('meter')
local reset_header = require('reset_header')
local samples = require('header_sample')

local headers = {}

-- How wrong the estimates of calls in flight may be before a header counts as news. Too high a level draws 429s,
-- so we are quicker to believe a low header than a high one.
local UNDERESTIMATE_TOLERANCE, OVERESTIMATE_TOLERANCE = 0.02, 0.1

-- Headroom is left when recent corrections add up to a fall of more than both of these. That is only a sign of
-- other traffic, but production cannot wait for proof, which is charging_rule.lua's to give.
local OTHER_TRAFFIC_SHARE = 0.02  -- of the capacity
local OTHER_TRAFFIC_AMOUNT = 2  -- since a small count of requests can be out by one or two from rounding
local OTHER_TRAFFIC_WINDOWS = 10  -- headroom is left this long after the last sign, since such traffic comes and goes

local BARELY_USED = 0.95  -- a bucket that stays this full has nothing to teach, so it is not sampled

-- The name of the meter that a reading describes, such as "tokens" or "requests_per_day".
function headers.meter_name(reading, route)
  local name = reading.dimension .. (meters.is_daily(reading) and '_per_day' or '')
  return reading.for_key and name .. '@' .. route.credential or name
end

-- Some providers check requests over a slice of the window. The header still counts the whole window, unlike our meter.
local function is_sliced(meter, route) return meter.burst < route.burst and meter.dimension == 'requests' end

-- What the provider may not have charged of these reservations.
local function uncharged(meter, route, unsettled, unarrived)
  return route.loose[meter.dimension] and unsettled or unarrived + OVERESTIMATE_TOLERANCE * unsettled
end

-- Returns the lowest and the highest level that this call's header could show, if our meter is right.
local function expected_range(meter, mark, call)
  local own_refund = mark.refund or 0
  local after_grant = mark.level + own_refund + meter.synced - mark.synced  -- with the corrections made since
  local others_extra = meter.lowered - mark.lowered - math.max(0, -own_refund)
  local others_refunds = meter.raised - mark.raised - math.max(0, own_refund)

  -- We take before the provider does, so its level is never under the lowest that ours has been.
  local lowest = math.min(after_grant - others_extra, meter.low) - UNDERESTIMATE_TOLERANCE * mark.unsettled
  -- A late header may show any level that we have had lately. So may one in a sliding window, which moves in jumps.
  if meter.log or samples.unreliable(meter) then
    local lately = math.min(meter.lowest or math.huge, meter.lowest_before or math.huge)
    lowest = math.min(lowest, lately + math.min(0, meter.synced - mark.synced))
  end

  -- The header was written either when the call arrived or when its reply left.
  local seconds_to_arrive = call.lag + math.min(call.seconds, meters.transit_seconds(meter))
  local refilled = meter.shape == 'bucket' and meters.rate(meter) * seconds_to_arrive or 0
  local at_arrival = after_grant + others_refunds + refilled
    + uncharged(meter, call.route, mark.unsettled, mark.unarrived)
  local at_reply = meter.level + uncharged(meter, call.route, meter.unsettled, meters.unarrived(meter))
  local highest = math.max(at_arrival, at_reply)
  if meter.dimension == 'output_tokens' then highest = highest + mark.amount - own_refund end  -- not yet generated
  return lowest, highest
end

-- How far a reading is under (negative) or over (positive) the expected range. It is 0 inside, or if we cannot tell.
function headers.gap(meter, mark, reading, call)
  if mark.window ~= meter.window or is_sliced(meter, call.route) then return 0 end
  local lowest, highest = expected_range(meter, mark, call)
  if reading.remaining + reading.coarseness < lowest then return reading.remaining + reading.coarseness - lowest end
  if reading.remaining <= reading.coarseness then return 0 end  -- zero may stand for a debt
  if meter.shape == 'window' and not meter.aligned then return 0 end  -- a high level may be the next window's
  return math.max(0, math.min(meters.capacity(meter), reading.remaining - reading.coarseness) - highest)
end

local function leave_headroom(meter) meter.others_until = now + OTHER_TRAFFIC_WINDOWS * meter.burst end

-- Adds a correction to a sum that fades over one window. A sum that keeps falling may be traffic that is not ours.
local function watch_for_other_traffic(meter, gap)
  meter.drift = (meter.drift or 0) * math.exp(-(now - (meter.drift_at or now)) / meter.burst) + gap
  meter.drift_at = now
  local threshold = math.max(OTHER_TRAFFIC_AMOUNT, OTHER_TRAFFIC_SHARE * meters.capacity(meter))
  if gap >= 0 or meter.drift >= -threshold then return end
  -- A fixed window needs two in a row. In one, it may be our own calls, counted on the wrong side of its edge.
  if meter.shape ~= 'window' or meter.drifted_in == meter.window - 1 then leave_headroom(meter) end
  meter.drifted_in = meter.window
end

-- Makes a meter for a limit that only the headers have shown.
local function meter_from(reading, route)
  local daily = meters.is_daily(reading)
  local meter = meters.new({dimension = reading.dimension, limit = reading.limit, period = reading.period,
    burst = daily and reading.period or route.burst, shape = daily and 'bucket' or route.shape})
  meter.only = reading.for_key and route.credential or nil
  return meter
end

-- Moves the level by `amount`, on the provider's word.
function headers.correct(meter, amount)
  local before = meter.level
  meters.adjust(meter, amount)
  meter.synced = meter.synced + meter.level - before
end

-- Takes the level from the header, when we have nothing to compare it with. Calls in flight count as not yet charged.
local function copy_level(meter, reading, call)
  local level = math.min(meters.capacity(meter), reading.remaining - reading.coarseness) - meter.unsettled
  if meter.dimension == 'output_tokens' and call.charged then level = level - call.charged.output_tokens end
  headers.correct(meter, level - meter.level)
  meters.assume_most_error(meter)
  meter.low, meter.heard = meter.level, true
  meter.sample, meter.evidence, meter.other_traffic, meter.lowest, meter.lowest_before = nil, nil, nil, nil, nil
end

-- Acts on a complete sample of headers.
local function review(pool, meter, sample)
  local size = meters.capacity(meter)
  if meter.log and sample.most_used then
    local others = size - sample.least_shown - sample.most_used
    local growth = others - meter.others
    headers.correct(meter, meter.others - math.max(0, others))
    if growth > math.max(OTHER_TRAFFIC_AMOUNT, OTHER_TRAFFIC_SHARE * size) then leave_headroom(meter) end
  elseif meter.shape == 'bucket' then
    local surplus = samples.surplus(sample)
    headers.correct(meter, surplus)
    watch_for_other_traffic(meter, surplus)
  end
  if charging_rule.review(pool, meter, sample) then
    meter.drift, meter.others_until, meter.error = nil, nil, nil  -- those corrections were for our own calls
  elseif meter.other_traffic then
    leave_headroom(meter)
  end
end

-- Compares a header with the level, and lowers that by the gap.
local function correct_level(pool, meter, mark, reading, call)
  local gap = headers.gap(meter, mark, reading, call)
  meters.record_error(meter, math.max(-gap, reading.coarseness - 1))
  meter.others_at, meter.last_gap = meter.log and now, gap > 0 and gap or nil
  if gap < 0 then
    headers.correct(meter, gap)
    if meter.log then meter.lowest = math.min(meter.lowest or 0, reading.remaining) end  -- late headers may repeat it
    -- A call that we sent late was charged late, so that gap is our own.
    if call.lag < meters.transit_seconds(meter) then watch_for_other_traffic(meter, gap) end
  end
  charging_rule.watch_opening(meter, mark, reading.remaining, call)
  if not meter.sample and meter.shape == 'bucket' and mark.level > BARELY_USED * meters.usable(meter) then return end
  local sample = samples.add(meter, mark, reading.remaining, gap)
  if sample then review(pool, meter, sample) end
end

local function apply_reading(pool, meter, mark, reading, call)
  local route, known_shape = call.route, pool.shape
  local level_unknown = pool.stale or not meter.heard or (reading.limit and reading.limit ~= meter.limit)
  if reading.limit then meter.limit, meter.source = reading.limit, 'provider' end
  local sliced = is_sliced(meter, route)
  if not sliced and not meters.is_daily(meter) then
    reset_header.vote(pool, meter, reading, call)
    if pool.shape ~= known_shape then
      -- As a bucket it has been refilling, which a window does not.
      if pool.shape ~= 'bucket' then
        local unrefilled = meter.level - meters.rate(meter) * (now - meter.born)
        meter.level = math.min(meter.level, math.max(unrefilled, reading.remaining - meter.unsettled))
      end
      accounts.apply_findings(pool, route)
      mark = nil
    end
    fixed_window.align_to_header(meter, route.window or pool.shape, reading, call)
  end
  if not reading.remaining then return end
  meter.holds = meter.shape == 'bucket' and reading.holds or nil
  if level_unknown then
    copy_level(meter, reading, call)
    charging_rule.begin_opening(pool, meter, reading.remaining)
  elseif mark and not sliced then
    correct_level(pool, meter, mark, reading, call)
  end
end

-- Applies a call's readings to a pool. `marks` are the call's own, by meter name.
function headers.reconcile(pool, marks, call)
  for _, reading in ipairs(call.readings) do
    local name = headers.meter_name(reading, call.route)
    if not pool.meters[name] and reading.limit then
      pool.meters[name] = meter_from(reading, call.route)
      accounts.apply_findings(pool, call.route)
    end
    local meter = pool.meters[name]
    if meter then
      apply_reading(pool, meter, marks[name], reading, call)
      meters.refill(meter)
    end
  end
end

-- The dimension in which the headers of a 429 show less left than the call needed, or nil.
function headers.explain_429(call)
  for _, reading in ipairs(call.readings) do
    local needed = call.reserved[reading.dimension]
    if reading.remaining and reading.remaining - reading.coarseness < needed then return reading.dimension end
  end
end

return headers
