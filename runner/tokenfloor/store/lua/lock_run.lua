-- Takes or renews the lock that lets only one `run` or `resume` command own a run.
--
-- args: key (the lock), owner (the caller's name), seconds (until the lock expires)
-- reply: whether the caller has the lock
local args = require('store.args')

local holder = redis.call('GET', args.key)
if holder and holder ~= args.owner then return 'false' end
redis.call('SET', args.key, args.owner, 'EX', args.seconds)
return 'true'
