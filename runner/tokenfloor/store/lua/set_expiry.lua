-- Sets or removes the expiry of some keys.
--
-- args: keys (a list), seconds (absent to keep them for good)
-- reply: none
local args = require('store.args')

for _, key in ipairs(args.keys) do
  if args.seconds then redis.call('EXPIRE', key, args.seconds) else redis.call('PERSIST', key) end
end
