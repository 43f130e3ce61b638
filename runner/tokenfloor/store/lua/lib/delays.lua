-- Records the time that a run loses, by cause. Each step of the scheduler accounts for the time since the last one.
-- runs/pace.py reads the result, so that waiting is not taken for the run's own pace.
--
-- It writes `lost_ms:CAUSE` and `cpu_bound_ms` in the run's totals, and these in its hash:
--   delay, delay_since                        what is holding the run up now, or '', and since when
--   quiet_since                               when it last progressed, or had a known reason not to
--   seen_done, seen_faults, seen_busy_ms      the totals at the last step
-- It reads `paused_until`, `held_until` and `outranked_until`, which ratelimit/lua/acquire.lua writes.
local now = require('store.now')

local delays = {}

local SILENT_SECONDS = 5  -- workers take a step every second; runs/pace.py has the same figure
local MIN_STALL_SECONDS, STALL_FACTOR = 10, 5  -- a stall is this long, and this many times the mean call

local function numbers(key, ...)
  local found, values = {}, redis.call('HMGET', key, ...)
  for index, name in ipairs({...}) do found[name] = tonumber(values[index]) or 0 end
  return found
end

local function add_seconds(keys, name, seconds)
  redis.call('HINCRBY', keys.totals, name, string.format('%d', seconds * 1000))
end

-- Returns whether the time since the last step was lost.
-- step: {since, active, room, playable, cpu_bound}
--   since       when the last step was taken
--   active      the conversations that are queued or playing
--   room        how many the workers can hold for this run
--   playable    how many it would play if it had the workers to itself
function delays.record(keys, step)
  local totals = numbers(keys.totals, 'status:ok', 'status:error', 'status:unconfirmed', 'turns', 'busy_ms')
  local run = numbers(keys.run, 'quiet_since', 'seen_done', 'seen_faults', 'seen_busy_ms', 'paused_until',
    'held_until', 'outranked_until')
  local before = redis.call('HGET', keys.run, 'delay')
  local calls, faults = totals['status:ok'], totals['status:error'] + totals['status:unconfirmed']
  local done, seconds = calls + totals.turns, now - step.since
  local progressed = done ~= run.seen_done
  local failing = faults ~= run.seen_faults or before == 'provider_errors' and run.held_until <= step.since
  local delay, lost, explained = '', seconds, true

  local unattended = not before or seconds > SILENT_SECONDS
  if unattended then
    add_seconds(keys, 'lost_ms:no_worker', seconds)
  elseif not progressed and (failing or run.paused_until > step.since) then
    delay = 'provider_errors'
  elseif run.outranked_until > step.since then
    -- What its calls took is not lost. A step in which a long call ends gives back what earlier steps counted.
    delay, lost = 'shared_allowance', seconds - (totals.busy_ms - run.seen_busy_ms) / 1000 / math.max(1, step.active)
  elseif math.max(step.active, step.room) < step.playable then
    delay, lost = 'shared_workers', seconds * (1 - step.active / step.playable)
  elseif not progressed and run.held_until <= step.since then
    explained = false
    local long = calls > 0 and math.max(MIN_STALL_SECONDS, STALL_FACTOR * totals.busy_ms / 1000 / calls)
    if long and now - run.quiet_since > long then
      delay, lost = 'stalled', before == 'stalled' and seconds or now - run.quiet_since
    end
  end

  if delay ~= '' then
    add_seconds(keys, 'lost_ms:' .. delay, lost)
  elseif step.cpu_bound and not unattended then
    add_seconds(keys, 'cpu_bound_ms', seconds)
  end
  if delay ~= before then redis.call('HSET', keys.run, 'delay', delay, 'delay_since', step.since) end
  redis.call('HSET', keys.run, 'quiet_since', explained and now or run.quiet_since,
    'seen_done', done, 'seen_faults', faults, 'seen_busy_ms', totals.busy_ms)
  return unattended or delay ~= ''
end

return delays
