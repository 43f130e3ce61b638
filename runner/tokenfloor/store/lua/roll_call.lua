-- Lists a queue's living workers, after marking the caller present if it is one.
-- args: key, and for a worker, member ("name:offer:capacity") and seconds
if args.member then
  redis.call('ZADD', args.key, now + args.seconds, args.member)
  redis.call('EXPIRE', args.key, math.ceil(args.seconds))
end
redis.call('ZREMRANGEBYSCORE', args.key, '-inf', now)
return cjson.encode(redis.call('ZRANGE', args.key, 0, -1))
