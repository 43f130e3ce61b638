-- The provider's word wins: bringing a pool into line with a reply's headers.
-- A header gives the level at some moment of the call's flight, which other calls may or may not have reached.
-- So the mirror says only what band the header should lie in, and moves when it lies outside.

local function meter_name(reading, route)
  local name = reading.dimension .. (reading.period > 60 and '_per_day' or '')
  return reading.for_key and name .. '@' .. route.credential or name
end

-- Where requests are checked over a slice of the window, the header's count is still the whole window's.
local function is_sliced(reading, route) return reading.dimension == 'requests' and route.request_slice end

-- How far the header is below (negative) or above the band.
local function disagreement(meter, mark, reading, call)
  if mark.window ~= meter.window or is_sliced(reading, call.route) then return 0 end
  local own = mark.refund or 0
  local after_grant = mark.level + own + meter.synced - mark.synced
  local lowered = meter.lowered - mark.lowered - math.max(0, -own)
  local raised = meter.raised - mark.raised - math.max(0, own)

  -- We draw before the provider does, so its level is never under the lowest that ours has been.
  local lowest = math.min(after_grant - lowered, meter.low) - 0.02 * mark.unsettled
  if reading.remaining + reading.coarseness < lowest then return reading.remaining + reading.coarseness - lowest end
  -- Zero may stand for a debt; and in a window of unknown edges, a high level may be the next window's.
  if reading.remaining <= reading.coarseness or (meter.shape == 'window' and not meter.aligned) then return 0 end

  local function not_yet_charged(unsettled, on_the_way)
    return call.route.loose[meter.dimension] and unsettled or on_the_way + 0.1 * unsettled
  end
  local refilled = meter.shape == 'bucket' and rate(meter) * (call.lag + math.min(call.seconds, transit(meter))) or 0
  local highest = math.max(
    after_grant + raised + refilled + not_yet_charged(mark.unsettled, mark.unarrived),
    meter.level + not_yet_charged(meter.unsettled, unarrived(meter)))
  if meter.dimension == 'output_tokens' then highest = highest + mark.amount - own end
  return math.max(0, math.min(capacity(meter), reading.remaining - reading.coarseness) - highest)
end

local function align_window(meter, reading, call)
  if reading.refills and not meter.aligned then meter.shape, meter.window = 'bucket', nil end
  if not reading.window_ends_in then return end
  -- The header counts from the call's admission, which was no later than this. The quickest reply gives the best.
  local on_the_way = math.min(call.seconds, transit(meter))
  local ends_at = now - call.seconds + on_the_way + reading.window_ends_in
  if not meter.aligned then
    meter.shape, meter.window, meter.aligned = 'window', meter.window or 0, true
    meter.ends_at = ends_at + reading.rounding
    return
  end
  local later = (ends_at - meter.ends_at + meter.burst / 2) % meter.burst - meter.burst / 2
  local in_step = on_the_way + transit(meter) + reading.rounding < meter.burst / 2  -- or it may be a window out
  if in_step and (later + reading.rounding < 0 or later - reading.rounding > on_the_way + transit(meter)) then
    meter.ends_at = meter.ends_at + later + reading.rounding
  end
end

-- With no reset header, a window's edge is a guess. A refusal early in ours shows that the provider's ends later.
local function align_to_refusal(pool, marks, call)
  local moved = false
  for name, mark in pairs(marks) do
    local meter = pool.meters[name]
    if meter and meter.shape == 'window' and not meter.aligned and meter.dimension == 'tokens'
        and mark.level > capacity(meter) / 2 and call.retry_after and call.retry_after <= meter.burst
        and now - (meter.moved_at or 0) > meter.burst then
      meter.ends_at, meter.moved_at, moved = now + call.retry_after, now, true
    end
  end
  return moved
end

-- Corrections that keep going down are traffic that is not ours.
local function note_drift(meter, gap)
  meter.drift = (meter.drift or 0) * math.exp(-(now - (meter.drift_at or now)) / meter.burst) + gap
  meter.drift_at = now
  if gap >= 0 or meter.drift >= -math.max(2, 0.02 * capacity(meter)) then return end
  -- In a single window it may be our own calls, counted on the wrong side of its edge.
  if meter.shape ~= 'window' or meter.drifted_in == meter.window - 1 then meter.others_until = now + 10 * meter.burst end
  meter.drifted_in = meter.window
end

local function meter_for(pool, reading, route)
  local name = meter_name(reading, route)
  if not pool.meters[name] and reading.limit then
    local sliced = reading.period == 60 and is_sliced(reading, route)
    local daily = reading.period > 60
    pool.meters[name] = new_meter({dimension = reading.dimension, limit = reading.limit, period = reading.period,
      burst = daily and reading.period or route.burst * (sliced or 1),
      shape = route.windows and not daily and not sliced and 'window' or 'bucket'})
    pool.meters[name].only = reading.for_key and route.credential or nil
  end
  return pool.meters[name], name
end

-- Returns what each meter was raised by: we had counted that much more than the provider charged.
local function sync(pool, marks, call)
  local credits = {}
  for _, reading in ipairs(call.readings) do
    local meter, name = meter_for(pool, reading, call.route)
    if meter then
      local unknown = pool.stale or not meter.heard or (reading.limit and reading.limit ~= meter.limit)
      if reading.limit then meter.limit, meter.source = reading.limit, 'provider' end
      if reading.remaining then meter.holds = reading.holds end
      if not is_sliced(reading, call.route) then align_window(meter, reading, call) end
      if reading.remaining and unknown then
        local level = math.min(capacity(meter), reading.remaining - reading.coarseness) - meter.unsettled
        if meter.dimension == 'output_tokens' and call.charged then level = level - call.charged.output_tokens end
        meter.synced = meter.synced + level - meter.level
        meter.level, meter.low, meter.heard = level, level, true
      elseif reading.remaining and marks[name] then
        local gap = disagreement(meter, marks[name], reading, call)
        gap = math.min(gap, capacity(meter) - meter.level)
        shift(meter, gap)
        meter.synced = meter.synced + gap
        -- A call that we sent late was charged late: that gap is our own.
        if call.lag < transit(meter) then note_drift(meter, gap) end
        credits[name] = math.max(0, gap)
      elseif not reading.remaining and call.result == 'refused' and meter.period == 60 then
        shift(meter, -math.max(0, meter.level))  -- the limit that a refusal names is the one that has run out
      end
      refill(meter)
    end
  end
  return credits
end
