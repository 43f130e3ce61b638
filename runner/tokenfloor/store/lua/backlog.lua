-- Looks at what a run has left to play, and changes nothing.
-- args: keys
-- reply: [priority, conversations queued or playing, conversations not on the queue yet]
local priority = tonumber(redis.call('HGET', args.keys.run, 'priority')) or 0
return cjson.encode({priority, redis.call('ZCARD', args.keys.released), redis.call('LLEN', args.keys.waiting)})
