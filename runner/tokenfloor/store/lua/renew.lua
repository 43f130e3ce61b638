-- Renews leases, which are members of a sorted set scored by their expiry. One that was taken away is not put back.
--
-- args: key, members, seconds (from now)
-- reply: none
local args = require('store.args')
local now = require('store.now')

for _, member in ipairs(args.members) do
  redis.call('ZADD', args.key, 'XX', now + args.seconds, member)
end
