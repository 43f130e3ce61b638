-- Counts what a run has left to play. It changes nothing.
--
-- args: keys (the run's)
-- reply: [priority, conversations queued or playing, conversations not on the queue yet]
local args = require('store.args')

local priority = tonumber(redis.call('HGET', args.keys.run, 'priority')) or 0
return cjson.encode({priority, redis.call('ZCARD', args.keys.released), redis.call('LLEN', args.keys.waiting)})
