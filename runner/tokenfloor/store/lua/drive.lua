-- Takes or renews the lock that lets one command at a time drive a run.
-- args: key, driver, seconds
-- reply: whether the caller has it
local holder = redis.call('GET', args.key)
if holder and holder ~= args.driver then return 'false' end
redis.call('SET', args.key, args.driver, 'EX', args.seconds)
return 'true'
