-- Keeps members of a sorted set alive. One that has been taken away stays away.
-- args: key, members, seconds
for _, member in ipairs(args.members) do
  redis.call('ZADD', args.key, 'XX', now + args.seconds, member)
end
