-- A meter mirrors one of a provider's limits. Times are in seconds, amounts in tokens or requests.
--   dimension, limit, period, burst, source (config, provider or feel)
--   shape: a bucket refills continuously, a window all at once, slots when a call ends
--   level: what may still be drawn, as of `at`;  low: the level after the latest grant
--   unsettled: reserved by calls in flight;  recent: grants, fading over the time they may take to arrive
--   synced, raised, lowered: running sums of the corrections to `level`, by headers and by settling

local function rate(meter) return meter.limit / meter.period end

local function capacity(meter)
  if meter.shape == 'slots' then return meter.limit end
  return math.max(1, rate(meter) * meter.burst)
end

-- The latest header may show a smaller bucket than `burst` says. Margins that were larger than that would never be met.
local function usable(meter) return math.min(capacity(meter), meter.holds or math.huge) end

local function usable_seconds(meter)
  return meter.holds and math.min(meter.burst, meter.holds / rate(meter)) or meter.burst
end

-- How long a granted call may take to reach the provider's own meter.
local function transit(meter) return math.min(2, usable_seconds(meter) / 5) end

-- What the provider may not have charged yet. Output is charged only as it is generated.
local function unarrived(meter)
  return meter.dimension == 'output_tokens' and meter.unsettled or math.min(meter.unsettled, meter.recent)
end

-- The provider's bucket may stay full until our calls arrive, and refills only from then on.
local function ceiling(meter)
  return usable(meter) - math.max(0, unarrived(meter) - 0.02 * usable(meter))
end

local function new_meter(stated)
  local meter = {dimension = stated.dimension, limit = stated.limit, period = stated.period, burst = stated.burst,
    shape = stated.shape, at = now, born = now, unsettled = 0, recent = 0, synced = 0, raised = 0, lowered = 0}
  meter.level, meter.low = capacity(meter), capacity(meter)
  if meter.shape == 'window' then meter.ends_at, meter.window = now + meter.burst, 0 end
  return meter
end

local function refill(meter)
  local elapsed = math.max(0, now - meter.at)
  meter.at = now
  meter.recent = meter.recent * math.exp(-elapsed / transit(meter))
  if meter.shape == 'slots' then
    meter.level = meter.limit - meter.unsettled
  elseif meter.shape == 'bucket' then
    meter.level = math.min(meter.level + elapsed * rate(meter), math.max(meter.level, ceiling(meter)))
  elseif now >= meter.ends_at then
    local passed = math.floor((now - meter.ends_at) / meter.burst) + 1
    meter.ends_at, meter.window = meter.ends_at + passed * meter.burst, meter.window + passed
    -- Calls sent near the edge count in both windows.
    meter.level = capacity(meter) - unarrived(meter)
    meter.low = meter.level
  end
  meter.level = math.min(meter.level, capacity(meter))
end

local function shift(meter, amount)
  meter.level = math.min(capacity(meter), meter.level + amount)
  meter.low = math.min(meter.level, meter.low + amount)
end

-- What stays in the meter against small errors, and for traffic that is not ours.
-- A bucket pays for it once; a window pays every time, so its margin is thin.
local function margin(meter, headroom)
  if meter.shape == 'slots' then return 0 end
  local size = usable(meter)
  local for_others = (meter.others_until or 0) > now and headroom * size or 0
  if meter.period > 60 then return for_others end
  if meter.shape == 'window' then return for_others + 0.002 * size + 0.05 * meter.unsettled end
  return for_others + math.min(0.25 * size, 0.1 * rate(meter) + 0.02 * size + 0.1 * meter.unsettled)
end

-- Seconds until `amount` fits with room left for the tickets ahead, and whether a settled call may shorten that.
local function wait_for(meter, amount, ahead, headroom)
  local need = ahead + math.min(amount + margin(meter, headroom), usable(meter))
  local short = need - meter.level
  if short <= 1e-6 then return 0, false end
  if meter.shape == 'slots' then return math.huge, true end
  if meter.shape == 'window' then return meter.ends_at - now, true end
  if meter.level >= ceiling(meter) and ahead == 0 then return transit(meter) / 4, true end
  return short / rate(meter), false
end

-- Draws on the meter, and returns the mark by which this call's headers will be read.
local function take(meter, amount)
  local mark = {amount = amount, born = meter.born, window = meter.window, synced = meter.synced,
    raised = meter.raised, lowered = meter.lowered, unsettled = meter.unsettled, unarrived = unarrived(meter)}
  meter.level = meter.level - amount
  meter.low, mark.level = meter.level, meter.level
  meter.unsettled, meter.recent = meter.unsettled + amount, meter.recent + amount
  return mark
end

-- Ends a call's reservation, which turned out to be `charged`.
local function release(meter, mark, charged)
  meter.unsettled = math.max(0, meter.unsettled - mark.amount)
  local refund = mark.amount - charged
  if meter.shape == 'slots' or (refund > 0 and mark.window ~= meter.window) then return end
  shift(meter, refund)
  if refund > 0 then meter.raised = meter.raised + refund else meter.lowered = meter.lowered - refund end
  mark.refund = refund
end
