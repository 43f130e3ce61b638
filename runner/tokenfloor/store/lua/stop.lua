-- Stops a running run, and wakes every waiter to hear of it. The first reason stands.
-- args: keys, id, open_runs, state, reason, wake_channel
-- reply: whether it was running
if redis.call('HGET', args.keys.run, 'state') ~= 'running' then return 'false' end
redis.call('HSET', args.keys.run, 'state', args.state, 'reason', args.reason)
redis.call('SREM', args.open_runs, args.id)
redis.call('PUBLISH', args.wake_channel, '*')
return 'true'
