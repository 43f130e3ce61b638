-- Finds where a provider's fixed rate limit window ends, from reset headers or from 429s. Times are in seconds.
--
-- It adds two fields to a meter: `aligned` (a header has shown the end) and `moved_at` (when a 429 last moved it).
-- `reading` and `call` are described in settle.lua.
local now = require('store.now')
local meters = require('meter')

local fixed_window = {}

-- Sets the meter's shape, and its window's end, from a reset header. `shape` is the pool's, if that is known.
function fixed_window.align_to_header(meter, shape, reading, call)
  if reading.refills and not shape and not meter.aligned and meter.shape ~= 'bucket' then
    meters.reshape(meter, 'bucket')
  end
  local ends_in = reading.window_ends_in or (shape and not reading.refills and reading.reset)
  if not ends_in or (shape or 'window') ~= 'window' then return end

  -- The header counts from the call's admission, which was at most `on_the_way` after it was sent.
  -- So `ends_at` is never too early, and the quickest reply gives the best figure.
  local transit = meters.transit_seconds(meter)
  local on_the_way = math.min(call.seconds, transit)
  local ends_at = now - call.seconds + on_the_way + ends_in
  if not meter.aligned then
    if meter.shape ~= 'window' then meters.reshape(meter, 'window') end
    meter.ends_at, meter.aligned = ends_at + reading.rounding, true
    return
  end

  -- How much later this header puts the edge than we do, give or take whole windows.
  local half = meter.burst / 2
  local later = (ends_at - meter.ends_at + half) % meter.burst - half
  local uncertainty = on_the_way + transit
  if uncertainty + reading.rounding >= half then return end  -- it could be a whole window out
  if later + reading.rounding < 0 or later - reading.rounding > uncertainty then
    meter.ends_at = meter.ends_at + later + reading.rounding
  end
end

-- With no reset header the end is a guess. A 429 while our window was over half full shows that the provider's
-- ends later, at the retry-after. Returns whether a window was moved, which then explains the 429.
function fixed_window.align_to_429(pool, marks, call)
  local moved = false
  for name, mark in pairs(marks) do
    local meter = pool.meters[name]
    if meter and meter.shape == 'window' and not meter.aligned and meter.dimension == 'tokens'
        and mark.level > meters.capacity(meter) / 2 and call.retry_after and call.retry_after <= meter.burst
        and now - (meter.moved_at or 0) > meter.burst then
      meter.ends_at, meter.moved_at, moved = now + call.retry_after, now, true
    end
  end
  return moved
end

return fixed_window
