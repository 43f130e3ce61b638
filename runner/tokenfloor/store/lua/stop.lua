-- Stops a running run, and wakes every waiting call so that it finds out. A run that has stopped keeps its reason.
--
-- args:
--   keys, id, open_runs    the run's Redis keys, its id, and the key of its queue's set of open runs
--   state, reason, remedy  what to record
--   wake_channel           the channel that waiting workers listen on
-- reply: whether it was running
local args = require('store.args')

if redis.call('HGET', args.keys.run, 'state') ~= 'running' then return 'false' end
redis.call('HSET', args.keys.run, 'state', args.state, 'reason', args.reason, 'remedy', args.remedy)
redis.call('SREM', args.open_runs, args.id)
redis.call('PUBLISH', args.wake_channel, '*')
return 'true'
