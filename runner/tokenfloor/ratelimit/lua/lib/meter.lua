-- A meter: our copy of one of a provider's rate limits. This file is the token bucket's arithmetic, and uses no keys.
-- Times are in seconds. Amounts are in the meter's dimension: tokens, requests or calls in flight.
--
-- What the limit is
--   dimension          requests, tokens, input_tokens, output_tokens or in_flight
--   limit, period      `limit` is allowed in each `period`
--   burst              the seconds of refill that a full bucket holds, or the length of a window
--   holds              a smaller bucket size, if the latest header showed one
--   shape              how it refills: bucket, window or slots (see `shapes`)
--   source             where the limit came from: config, provider (headers) or feel (adaptive_rate.lua)
--   only               the one credential that it applies to, for a project's or workspace's limit
-- Where it stands
--   level, at          what may still be taken, as of that time
--   low                the level after the latest grant
--   unsettled          what calls in flight have reserved
--   recent             recent grants, fading over the time that they may take to reach the provider
--   window, ends_at    the number and the end of the current window
--   born               when it was made, which tells it from an earlier meter of the same name
--   others_until       until when headroom is left for traffic that is not ours
--   synced             the running sum of the corrections to `level` by headers
--   raised, lowered    the running sums of the refunds and the extra charges of settled calls
local now = require('store.now')

local meters = {}

local MINUTE = 60
local EPSILON = 1e-6  -- a shortfall this small is rounding, and not worth a wait

-- A granted call takes time to reach the provider. Assume 2 s, but no more than a fifth of a small bucket's seconds.
local MAX_TRANSIT_SECONDS, TRANSITS_PER_BURST = 2, 5
local RECHECKS_PER_TRANSIT = 4  -- how often a call looks again while it waits only for others to arrive

-- Safety margins. A bucket pays for its margin once. A window pays in every window, so its margin is thinner.
local BUCKET_MARGIN_OF_SIZE = 0.02  -- for rounding, and small errors that add up
local BUCKET_MARGIN_SECONDS = 0.1  -- of refill, for calls that arrive closer together than they were sent
local BUCKET_MARGIN_OF_UNSETTLED = 0.1  -- for calls in flight whose tokens were underestimated
local MAX_BUCKET_MARGIN_OF_SIZE = 0.25  -- so that most of a small bucket can still be used
local WINDOW_MARGIN_OF_SIZE, WINDOW_MARGIN_OF_UNSETTLED = 0.002, 0.05

-- The refill for each second.
function meters.rate(meter) return meter.limit / meter.period end

-- The level of a full meter.
function meters.capacity(meter)
  if meter.shape == 'slots' then return meter.limit end
  return math.max(1, meter.limit / meter.period * meter.burst)
end

local rate, capacity = meters.rate, meters.capacity

-- Whether a meter, or a header's reading, is of a limit for each day.
function meters.is_daily(meter) return meter.period > MINUTE end

-- Whether the meter limits calls on this route.
function meters.applies(meter, route) return not meter.only or meter.only == route.credential end

function meters.has_other_traffic(meter) return (meter.others_until or 0) > now end

-- The capacity, or the smaller size that a header showed. A margin larger than the real bucket would never be met.
local function usable(meter) return math.min(capacity(meter), meter.holds or math.huge) end

-- The same size, in seconds of refill.
function meters.usable_seconds(meter)
  return meter.holds and math.min(meter.burst, meter.holds / rate(meter)) or meter.burst
end

-- How long a granted call may take to reach the provider's own meter.
function meters.transit_seconds(meter)
  return math.min(MAX_TRANSIT_SECONDS, meters.usable_seconds(meter) / TRANSITS_PER_BURST)
end

-- What we have reserved and the provider may not have charged yet. Output is charged only as it is generated.
function meters.unarrived(meter)
  return meter.dimension == 'output_tokens' and meter.unsettled or math.min(meter.unsettled, meter.recent)
end

-- The level at which a bucket stops refilling. The provider's may stay full until our calls arrive, and gain nothing.
local function ceiling(meter)
  local size = usable(meter)
  return size - math.max(0, meters.unarrived(meter) - BUCKET_MARGIN_OF_SIZE * size)
end

-- Each shape of limit has three functions:
--   refill(meter, elapsed)      brings `level` up to now
--   margin(meter)               what must stay in the meter against our own errors
--   wait(meter, short, ahead)   the seconds until the level has risen by `short`,
--                               and whether a call that settles may shorten that
local shapes = {}

-- A token bucket refills continuously.
shapes.bucket = {
  refill = function(meter, elapsed)
    meter.level = math.min(meter.level + elapsed * rate(meter), math.max(meter.level, ceiling(meter)))
  end,
  margin = function(meter)
    local size = usable(meter)
    return math.min(MAX_BUCKET_MARGIN_OF_SIZE * size,
      BUCKET_MARGIN_SECONDS * rate(meter) + BUCKET_MARGIN_OF_SIZE * size + BUCKET_MARGIN_OF_UNSETTLED * meter.unsettled)
  end,
  wait = function(meter, short, ahead)
    if meter.level >= ceiling(meter) and ahead == 0 then
      return meters.transit_seconds(meter) / RECHECKS_PER_TRANSIT, true
    end
    return short / rate(meter), false
  end,
}

-- A fixed window refills all at once, when it ends.
shapes.window = {
  refill = function(meter)
    if now < meter.ends_at then return end
    local passed = math.floor((now - meter.ends_at) / meter.burst) + 1
    meter.ends_at, meter.window = meter.ends_at + passed * meter.burst, meter.window + passed
    meter.level = capacity(meter) - meters.unarrived(meter)  -- calls sent near the edge count in both windows
    meter.low = meter.level
  end,
  margin = function(meter)
    return WINDOW_MARGIN_OF_SIZE * usable(meter) + WINDOW_MARGIN_OF_UNSETTLED * meter.unsettled
  end,
  wait = function(meter) return meter.ends_at - now, true end,
}

-- Slots are a concurrency limit. One comes back when its call ends.
shapes.slots = {
  refill = function(meter) meter.level = meter.limit - meter.unsettled end,
  margin = function() return 0 end,
  wait = function() return math.huge, true end,
}

-- Makes a full meter for a limit: {dimension, limit, period, burst, shape}.
function meters.new(stated)
  local meter = {dimension = stated.dimension, limit = stated.limit, period = stated.period, burst = stated.burst,
    shape = stated.shape, at = now, born = now, unsettled = 0, recent = 0, synced = 0, raised = 0, lowered = 0}
  meter.level, meter.low = capacity(meter), capacity(meter)
  if meter.shape == 'window' then meter.ends_at, meter.window = now + meter.burst, 0 end
  return meter
end

-- Brings the meter up to now. Nothing refills in the background.
function meters.refill(meter)
  local elapsed = math.max(0, now - meter.at)
  meter.at = now
  meter.recent = meter.recent * math.exp(-elapsed / meters.transit_seconds(meter))
  shapes[meter.shape].refill(meter, elapsed)
  meter.level = math.min(meter.level, capacity(meter))
end

-- Raises the level by `amount`, or lowers it if that is negative.
function meters.adjust(meter, amount)
  meter.level = math.min(capacity(meter), meter.level + amount)
  meter.low = math.min(meter.level, meter.low + amount)
end

-- What must stay in the meter: the safety margin, and `headroom` (a share of its size) if there is other traffic.
function meters.margin(meter, headroom)
  local for_others = meters.has_other_traffic(meter) and headroom * usable(meter) or 0
  if meters.is_daily(meter) then return for_others end
  return for_others + shapes[meter.shape].margin(meter)
end

-- Returns the seconds until `amount` fits, with `ahead` left for the tickets in front of it,
-- and whether a call that settles may shorten the wait.
function meters.wait_for(meter, amount, ahead, headroom)
  local needed = ahead + math.min(amount + meters.margin(meter, headroom), usable(meter))
  local short = needed - meter.level
  if short <= EPSILON then return 0, false end
  return shapes[meter.shape].wait(meter, short, ahead)
end

-- Reserves `amount`. Returns a mark: a snapshot of the meter at the grant, to compare with this call's headers later.
function meters.take(meter, amount)
  local mark = {amount = amount, born = meter.born, window = meter.window, synced = meter.synced,
    raised = meter.raised, lowered = meter.lowered, unsettled = meter.unsettled, unarrived = meters.unarrived(meter)}
  meter.level = meter.level - amount
  meter.low, mark.level = meter.level, meter.level
  meter.unsettled, meter.recent = meter.unsettled + amount, meter.recent + amount
  return mark
end

-- Ends a reservation. The meter gets the difference from what was `charged`, which the mark keeps as `refund`.
function meters.release(meter, mark, charged)
  meter.unsettled = math.max(0, meter.unsettled - mark.amount)
  local refund = mark.amount - charged
  local window_has_ended = mark.window ~= meter.window
  if meter.shape == 'slots' or (refund > 0 and window_has_ended) then return end
  meters.adjust(meter, refund)
  if refund > 0 then meter.raised = meter.raised + refund else meter.lowered = meter.lowered - refund end
  mark.refund = refund
end

return meters
