-- Lists a queue's living workers. A worker that calls it records its own heartbeat too.
--
-- args: key, and from a worker, member ("name:offer:capacity") and seconds (until it counts as dead)
-- reply: a list of members
local args = require('store.args')
local now = require('store.now')

if args.member then
  redis.call('ZADD', args.key, now + args.seconds, args.member)
  redis.call('EXPIRE', args.key, math.ceil(args.seconds))
end
redis.call('ZREMRANGEBYSCORE', args.key, '-inf', now)
return cjson.encode(redis.call('ZRANGE', args.key, 0, -1))
