-- One step of a run's scheduler. It takes back conversations whose leases have expired, releases more to the workers,
-- and finishes the run when all are done.
--
-- args:
--   keys, id, open_runs      the run's Redis keys, its id, and the key of its queue's set of open runs
--   wanted                   how many conversations would keep the rate limit busy
--   room                     how many the workers can hold
--   room_alone               how many standing workers would hold for it with no other run; 0 for its own workers
--   cpu_bound                the worker that calls is using all of a CPU core
--   most?                    a cap on conversations at once, which holds even at the end of the run
--   lease_seconds            how long a released conversation may go without a sign of life
--   rq_queue, job_prefix     the key of RQ's list of jobs, and how this run's job ids begin
-- reply: {state, closing, released}
--   closing                  every conversation has been started, or is about to be
--   released                 [[conversation, epoch]], which the caller puts on the RQ queue
local args = require('store.args')
local delays = require('store.delays')
local now = require('store.now')
local outage = require('store.outage')

local keys = args.keys
local state, advanced_at, awake_since, was_closing, keepalive_until = unpack(
  redis.call('HMGET', keys.run, 'state', 'advanced_at', 'awake_since', 'closing', 'tethered_until'))

-- Takes the run off the list of open runs, and returns the reply.
local function ended(final_state, closing)
  redis.call('SREM', args.open_runs, args.id)
  return cjson.encode({state = final_state, closing = closing, released = {}})
end

-- A job that is still on RQ's queue is only waiting for a worker. Any other is lost, and a new epoch shuts it out.
local function take_back_expired()
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', keys.released, '-inf', now)) do
    local conversation, epoch = string.match(member, '(%d+):(%d+)')
    if redis.call('LPOS', args.rq_queue, args.job_prefix .. conversation .. '-' .. epoch) then
      redis.call('ZADD', keys.released, now + args.lease_seconds, member)
    else
      redis.call('ZREM', keys.released, member)
      redis.call('HINCRBY', keys.epochs, conversation, 1)
      redis.call('LPUSH', keys.waiting, conversation)
    end
  end
end

local function release(count)
  local released = {}
  for index = 1, count do
    local conversation = redis.call('LPOP', keys.waiting)
    local epoch = redis.call('HINCRBY', keys.epochs, conversation, 1)
    redis.call('ZADD', keys.released, now + args.lease_seconds, conversation .. ':' .. epoch)
    released[index] = {tonumber(conversation), epoch}
  end
  return released
end

if state ~= 'running' then return ended(state or 'expired', false) end

awake_since = outage.awake_since(tonumber(advanced_at), tonumber(awake_since), args.lease_seconds)
redis.call('HSET', keys.run, 'advanced_at', now, 'awake_since', awake_since)

local abandoned = keepalive_until and now > tonumber(keepalive_until)
if outage.grace_is_over(awake_since, args.lease_seconds) then
  if abandoned then
    redis.call('HSET', keys.run, 'state', 'cancelled', 'reason', 'the command that submitted it was killed or cut off')
    return ended('cancelled', false)
  end
  take_back_expired()
end

local active, waiting = redis.call('ZCARD', keys.released), redis.call('LLEN', keys.waiting)

-- The last conversations all start early, so that none is left to finish alone.
local wanted = args.wanted
if was_closing or waiting <= wanted then wanted = active + waiting end
if abandoned then wanted = 0 end
if args.most then wanted = math.min(wanted, args.most) end
local playable = math.min(wanted, active + waiting)
local delayed = delays.record(keys, {since = tonumber(advanced_at), active = active, room = args.room,
  playable = math.min(playable, args.room_alone), cpu_bound = args.cpu_bound})

if active + waiting == 0 then
  redis.call('HSET', keys.run, 'state', 'finished')
  return ended('finished', true)
end

if playable > args.room and not delayed then
  redis.call('HINCRBY', keys.totals, 'short_of_workers_ms', math.floor((now - advanced_at) * 1000))
end

local released = release(math.min(waiting, math.min(wanted, args.room) - active))
local closing = was_closing ~= false or #released == waiting
if closing then redis.call('HSET', keys.run, 'closing', 1) end
return cjson.encode({state = 'running', closing = closing, released = released})
