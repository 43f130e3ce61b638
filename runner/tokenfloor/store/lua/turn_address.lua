-- Writes fields of a turn's address, with its expiry.
--
-- args: key, fields (by name), seconds
-- reply: none
local args = require('store.args')

for name, value in pairs(args.fields) do
  redis.call('HSET', args.key, name, value)
end
redis.call('EXPIRE', args.key, args.seconds)
