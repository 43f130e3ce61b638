-- Takes back lost conversations, releases more up to `wanted`, and closes the run when all are done.
-- args: keys, id, open_runs, wanted, room (what the workers can hold), lease_seconds, rq_queue, job_prefix,
--       most (a cap that holds even at the close; absent for none)
-- reply: {state, closing, released: [[conversation, epoch]]}; the caller puts those on the RQ queue
local keys = args.keys
local run = redis.call('HMGET', keys.run, 'state', 'advanced_at', 'awake_since', 'closing', 'tethered_until')
if run[1] ~= 'running' then
  redis.call('SREM', args.open_runs, args.id)
  return cjson.encode({state = run[1] or 'expired', closing = false, released = {}})
end

-- After a silence it may be Redis that was away, so living workers get time to renew before anything is taken.
local silence, awake_since = now - run[2], tonumber(run[3])
if silence > args.lease_seconds / 3 then awake_since = now end
redis.call('HSET', keys.run, 'advanced_at', now, 'awake_since', awake_since)

local forsaken = run[5] and now > tonumber(run[5])
if forsaken and now - awake_since > args.lease_seconds / 3 then
  redis.call('HSET', keys.run, 'state', 'cancelled', 'reason', 'the command that submitted it was killed or cut off')
  redis.call('SREM', args.open_runs, args.id)
  return cjson.encode({state = 'cancelled', closing = false, released = {}})
end

if now - awake_since > args.lease_seconds / 3 then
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

local out, waiting = redis.call('ZCARD', keys.released), redis.call('LLEN', keys.waiting)
if out + waiting == 0 then
  redis.call('HSET', keys.run, 'state', 'finished')
  redis.call('SREM', args.open_runs, args.id)
  return cjson.encode({state = 'finished', closing = true, released = {}})
end

-- The last ones all start early, so that none is left to finish alone.
local closing = run[4] or waiting <= args.wanted
local wanted = closing and out + waiting or args.wanted
if forsaken then wanted = 0 end
if args.most then wanted = math.min(wanted, args.most) end
if math.min(wanted, out + waiting) > args.room then
  redis.call('HINCRBY', keys.totals, 'short_of_workers_ms', math.floor(silence * 1000))
end

local released = {}
for _ = 1, math.min(waiting, math.min(wanted, args.room) - out) do
  local conversation = redis.call('LPOP', keys.waiting)
  local epoch = redis.call('HINCRBY', keys.epochs, conversation, 1)
  redis.call('ZADD', keys.released, now + args.lease_seconds, conversation .. ':' .. epoch)
  released[#released + 1] = {tonumber(conversation), epoch}
end
closing = run[4] ~= false or #released == waiting
if closing then redis.call('HSET', keys.run, 'closing', 1) end
return cjson.encode({state = 'running', closing = closing, released = released})
