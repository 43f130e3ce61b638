-- A meter: our copy of one of a provider's rate limits. This file is its arithmetic, and uses no keys.
-- Times are in seconds. Amounts are in the meter's dimension: tokens, requests or calls in flight.
--
-- What the limit is
--   dimension          requests, tokens, input_tokens, output_tokens or in_flight
--   limit, period      `limit` is allowed in each `period`
--   burst              the seconds of refill that a full bucket holds, or the length of a window
--   holds              a smaller bucket size, if the latest header showed one
--   shape              how it refills: bucket, window (a fixed one), sliding or slots (see `shapes`)
--   source             where the limit came from: config, provider (headers) or feel (429s)
--   only               the one credential that it applies to, for a project's or workspace's limit
-- Where it stands
--   level, at          what may still be taken, as of that time
--   low                the level after the latest grant
--   lowest, lowest_before    the lowest `low` during the current sample of headers, and during the one before
--   unsettled          what calls in flight have reserved
--   recent             recent grants, fading over the time that they may take to reach the provider
--   window, ends_at    the number and the end of the current window
--   used               what our own calls have taken of the current fixed window
--   log                the same for a sliding window (sliding_window.lua)
--   others, others_at  what other traffic holds of a sliding window, and when a header last showed that
--   born               when it was made, which tells it from an earlier meter of the same name
--   others_until       until when headroom is left for traffic that is not ours
--   synced             the running sum of the corrections to `level` by headers
--   taken              the running sum of reservations
--   raised, lowered    the running sums of the refunds and the extra charges of settled calls
-- How wrong it has been lately, which sets its safety margin
--   error              how far headers were under its level, as a share of its size
--   underestimate      how far charges were over their reservations, as a share of those
local now = require('store.now')
local sliding_window = require('sliding_window')

local meters = {}

local MINUTE = 60
local EPSILON = 1e-6  -- a shortfall this small is rounding, and not worth a wait

-- A granted call takes time to reach the provider. Assume 2 s, but no more than a fifth of a small bucket's seconds.
local MAX_TRANSIT_SECONDS, TRANSITS_PER_BURST = 2, 5
local RECHECKS_PER_TRANSIT = 4  -- how often a call looks again while it waits only for others to arrive

-- Safety margins. A bucket pays for its margin once. A window pays in every window, so its margin is thinner.
local FIRST_ERROR, FIRST_UNDERESTIMATE = 0.02, 0.03  -- until they are measured
local LEAST_ERROR, MOST_ERROR, ERRORS_IN_MARGIN = 0.004, 0.06, 1.5
local LEAST_MARGIN_OF_UNSETTLED, UNDERESTIMATES_IN_MARGIN = 0.02, 3
local ERROR_KEPT, UNDERESTIMATE_KEPT = 0.99, 0.98  -- at each header, and at each call
local BUCKET_MARGIN_SECONDS = 0.1  -- of refill, for calls that arrive closer together than they were sent
local MAX_BUCKET_MARGIN_OF_SIZE = 0.25  -- so that most of a small bucket can still be used
local WINDOW_MARGIN_OF_SIZE = 0.002

-- The config's headroom is for a bucket. These turn it into a window's.
local WINDOW_HEADROOMS, MAX_WINDOW_HEADROOM, SLIDING_HEADROOM_PARTS = 3, 0.9, 8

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

-- The capacity, or the smaller size that a header showed. A margin larger than the real bucket would never be met.
local function usable(meter) return math.min(capacity(meter), meter.holds or math.huge) end
meters.usable = usable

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
  return size - math.max(0, meters.unarrived(meter) - math.min(meter.error or 1, FIRST_ERROR) * size)
end

-- What the calls in flight may be charged beyond their reservations.
local function underestimated(meter)
  return math.max(LEAST_MARGIN_OF_UNSETTLED, UNDERESTIMATES_IN_MARGIN * (meter.underestimate or FIRST_UNDERESTIMATE))
    * meter.unsettled
end

local function window_margin(meter) return WINDOW_MARGIN_OF_SIZE * usable(meter) + underestimated(meter) / 2 end

-- Each shape of limit has these functions:
--   refill(meter, elapsed)      brings `level` up to now
--   margin(meter)               what must stay in the meter against our own errors
--   headroom(meter, share)      the share of its size to leave for other traffic, given the config's
--   wait(meter, short, ahead, headroom)    the seconds until the level has risen by `short`,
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
      BUCKET_MARGIN_SECONDS * rate(meter) + (meter.error or FIRST_ERROR) * size + underestimated(meter))
  end,
  headroom = function(_, share) return share end,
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
    meter.low, meter.used = meter.level, 0
  end,
  margin = window_margin,
  -- Other traffic needs room until the window ends, and what it leaves is then lost. So its share shrinks to nothing.
  headroom = function(meter, share)
    return math.min(MAX_WINDOW_HEADROOM, WINDOW_HEADROOMS * share) * math.min(1, (meter.ends_at - now) / meter.burst)
      + math.min(share, meter.error or 0)
  end,
  wait = function(meter, short, _, headroom)
    local left = meter.ends_at - now
    return headroom > 0 and math.min(left, left * short / headroom) or left, true
  end,
}

-- A sliding window gives each call's amount back one window after it was taken.
shapes.sliding = {
  refill = function(meter)
    if meter.log.window ~= meter.burst then meter.log = sliding_window.new(meter.burst, meter.log.total) end
    sliding_window.drop_expired(meter.log)
    if now - (meter.others_at or 0) > meter.burst then meter.others = 0 end
    meter.level = capacity(meter) - meter.log.total - meter.others
  end,
  margin = window_margin,
  -- Steady traffic is counted in `others`, so this is only room for it to grow.
  headroom = function(meter, share) return math.min(share, share / SLIDING_HEADROOM_PARTS + (meter.error or 0)) end,
  wait = function(meter, short)
    local seconds = sliding_window.seconds_to_free(meter.log, short)
    return seconds or meters.transit_seconds(meter), not seconds
  end,
}

-- Slots are a concurrency limit. One comes back when its call ends.
shapes.slots = {
  refill = function(meter) meter.level = meter.limit - meter.unsettled end,
  margin = function() return 0 end,
  headroom = function() return 0 end,
  wait = function() return math.huge, true end,
}

-- Gives a meter another shape. What has been taken from it stays taken.
function meters.reshape(meter, shape)
  meter.shape, meter.ends_at, meter.window, meter.aligned, meter.log, meter.used = shape, nil, nil, nil, nil, nil
  meter.sample, meter.evidence, meter.other_traffic, meter.others_until, meter.drift = nil, nil, nil, nil, nil
  meter.holds, meter.error = nil, nil
  meter.lowest = meter.lowest and math.min(meter.lowest, meter.level)
  local used = capacity(meter) - math.max(0, meter.level)
  meter.last_used = shape ~= 'bucket' and used or nil
  if shape == 'window' then meter.ends_at, meter.window, meter.used = now + meter.burst, 0, used end
  if shape == 'sliding' then meter.log, meter.others = sliding_window.new(meter.burst, used), 0 end
end

-- Makes a full meter for a limit: {dimension, limit, period, burst, shape}.
function meters.new(stated)
  local meter = {dimension = stated.dimension, limit = stated.limit, period = stated.period, burst = stated.burst,
    at = now, born = now, unsettled = 0, recent = 0, synced = 0, raised = 0, lowered = 0}
  meter.level, meter.low = capacity(meter), capacity(meter)
  meters.reshape(meter, stated.shape)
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

-- Raises the level by `amount`, or lowers it if that is negative. In a sliding window that changes `others`.
function meters.adjust(meter, amount)
  if meter.log then
    amount = math.min(amount, meter.others)
    meter.others, meter.others_at = meter.others - amount, now
  end
  meter.level = math.min(capacity(meter), meter.level + amount)
  meter.low = math.min(meter.level, meter.low + amount)
end

-- Notes that a header was `under` our level, or could hide that much. The margin follows the recent worst.
function meters.record_error(meter, under)
  local seen = math.min(MOST_ERROR, ERRORS_IN_MARGIN * under / usable(meter))
  meter.error = math.max(LEAST_ERROR, (meter.error or FIRST_ERROR) * ERROR_KEPT, seen)
end

-- Starts a bucket on its widest margin. While a run first draws it down, headers cannot show other traffic.
function meters.assume_most_error(meter) meter.error = meter.shape == 'bucket' and MOST_ERROR or nil end

local function for_others(meter, headroom)
  if (meter.others_until or 0) <= now then return 0 end
  return shapes[meter.shape].headroom(meter, headroom) * usable(meter)
end

-- What must stay in the meter against our own errors.
function meters.margin(meter) return meters.is_daily(meter) and 0 or shapes[meter.shape].margin(meter) end

-- Returns the seconds until `amount` fits, with `ahead` left for the tickets in front of it, and whether a call that
-- settles may shorten the wait. `headroom` is the config's share for other traffic, which counts if there is any.
function meters.wait_for(meter, amount, ahead, headroom)
  local kept = for_others(meter, headroom)
  local short = ahead + math.min(amount + meters.margin(meter) + kept, usable(meter)) - meter.level
  if short <= EPSILON then return 0, false end
  return shapes[meter.shape].wait(meter, short, ahead, kept)
end

-- Reserves `amount`. Returns a mark: a snapshot of the meter at the grant, to compare with this call's headers later.
function meters.take(meter, amount)
  local mark = {amount = amount, born = meter.born, window = meter.window, synced = meter.synced,
    raised = meter.raised, lowered = meter.lowered, unsettled = meter.unsettled, unarrived = meters.unarrived(meter)}
  meter.level, meter.taken = meter.level - amount, (meter.taken or 0) + amount
  mark.taken = meter.dimension == 'tokens' and meter.taken or nil
  meter.low, mark.level, meter.lowest = meter.level, meter.level, math.min(meter.lowest or meter.level, meter.level)
  meter.unsettled, meter.recent = meter.unsettled + amount, meter.recent + amount
  if meter.dimension == 'requests' then mark.recent = meter.recent end
  if meter.log then
    mark.slot = sliding_window.slot_at(meter.log, now)
    sliding_window.add(meter.log, mark.slot, amount)
    mark.used = sliding_window.used(meter.log)
  elseif meter.used then
    meter.used = meter.used + amount
    mark.used = meter.used
  end
  return mark
end

-- Replaces a reservation in a sliding window by its charge. The part for output may have been charged only now.
local function log_charge(meter, mark, charged, output, lag)
  local log = meter.log
  local current = sliding_window.slot_at(log, now)
  if not mark.slot then return sliding_window.add(log, current, math.max(0, charged - mark.amount)) end
  local late = math.min(charged, output)
  sliding_window.add(log, mark.slot, -mark.amount)
  sliding_window.add(log, math.min(current, mark.slot + sliding_window.slot_at(log, lag)), charged - late)
  sliding_window.add(log, current, late)
end

-- Ends a reservation. The meter gets the difference from what was `charged`, which the mark keeps as `refund`.
-- `output` is the part of the charge that is for output, and `lag` the seconds from the grant to sending.
function meters.release(meter, mark, charged, output, lag)
  meter.unsettled = math.max(0, meter.unsettled - mark.amount)
  if meter.shape == 'slots' then return end
  local refund = mark.amount - charged
  local over = math.min(1, math.max(0, -refund) / math.max(1, mark.amount))
  meter.underestimate = over + ((meter.underestimate or FIRST_UNDERESTIMATE) - over) * UNDERESTIMATE_KEPT
  if refund > 0 and mark.window ~= meter.window then return end
  if meter.log then log_charge(meter, mark, charged, output, lag) else meters.adjust(meter, refund) end
  meter.used = meter.used and meter.used - refund
  if refund > 0 then meter.raised = meter.raised + refund else meter.lowered = meter.lowered - refund end
  mark.refund = refund
end

return meters
