-- A sample: a summary of what a meter's headers showed over some time. One header may be late, or from another
-- replica, so only a whole sample raises a level or corrects a charging rule.
--
-- meter.sample has
--   began_at, readings       when it began, and the headers in it
--   charged                  what the calls that ended during it were charged (charging_rule.lua)
--   least_gap, most_gap      the headers' lowest and highest distance from their expected range (headers.lua)
--   least_shown              the lowest header
--   offset                   the lowest of: a header, less the level that our own charges alone would give
--   top, bottom, last        our highest, lowest and latest level at these calls' grants
--   most_used                for a window, the most that our own calls had taken of it
-- meter.last_used is that figure at the latest header.
-- meter.scatter is the most that headers have lately been too high by, as a share of the capacity.
local now = require('store.now')
local meters = require('meter')

local samples = {}

local SAMPLES_PER_BUCKET = 4  -- so a header may be 15 s late, in a bucket of a minute
local READINGS, UNRELIABLE_READINGS = 6, 14  -- if half the headers are too high, 14 in a row almost never are
local UNRELIABLE_SCATTER = 0.05
local SCATTER_KEPT = 0.8  -- from one sample to the next

-- Whether the meter's headers have been late or erratic.
function samples.unreliable(meter) return (meter.scatter or 0) > UNRELIABLE_SCATTER end

local function is_complete(meter, sample)
  local seconds = meters.usable_seconds(meter) / (meter.shape == 'bucket' and SAMPLES_PER_BUCKET or 1)
  return sample.readings >= (samples.unreliable(meter) and UNRELIABLE_READINGS or READINGS)
    and now - sample.began_at >= seconds
end

-- Adds a header that was `gap` from its expected range. Returns the sample if that completes it, and starts another.
function samples.add(meter, mark, remaining, gap)
  local level = mark.level + (mark.refund or 0)
  local offset = remaining - level + mark.synced
  local sample = meter.sample or {began_at = now, readings = 0, charged = {}}
  meter.sample, sample.readings = sample, sample.readings + 1
  sample.least_gap, sample.most_gap = math.min(sample.least_gap or gap, gap), math.max(sample.most_gap or gap, gap)
  sample.least_shown = math.min(sample.least_shown or remaining, remaining)
  sample.offset = math.min(sample.offset or offset, offset)
  sample.top, sample.bottom = math.max(sample.top or level, level), math.min(sample.bottom or level, level)
  sample.last = level
  local used = mark.used and mark.used - (mark.refund or 0) or meter.log and meter.log.total
  if used then
    -- A late header shows the window as it was at an earlier call.
    sample.most_used = math.max(sample.most_used or samples.unreliable(meter) and meter.last_used or 0, used)
    meter.last_used = used
  end

  local spread = (sample.most_gap - math.max(0, sample.least_gap)) / meters.usable(meter)
  meter.scatter = math.max(meter.scatter or 0, spread)
  if not is_complete(meter, sample) then return nil end
  meter.scatter = math.max(spread, meter.scatter * SCATTER_KEPT)
  meter.sample = {began_at = now, readings = 0, charged = {}}
  meter.lowest, meter.lowest_before = nil, meter.lowest
  return sample
end

-- How much higher than ours the provider's level has been throughout a sample.
-- While our level falls a late header is too high, by no more than that fall.
function samples.surplus(sample) return math.max(0, sample.least_gap - (sample.top - sample.last)) end

return samples
