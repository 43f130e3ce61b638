-- Lets keys expire, or keeps them.
-- args: keys (a list), seconds (absent to keep)
for _, key in ipairs(args.keys) do
  if args.seconds then redis.call('EXPIRE', key, args.seconds) else redis.call('PERSIST', key) end
end
