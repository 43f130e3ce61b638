-- Reads the part of a proxy's ledger that is still in Redis. It changes nothing.
--
-- args: keys (the run's Redis keys)
-- reply: [moved_bytes, row...], where the rows of attempts that have not ended come last
local args = require('store.args')

local keys = args.keys
local reply = redis.call('LRANGE', keys.ledger, 0, -1)
table.insert(reply, 1, redis.call('HGET', keys.run, 'moved_bytes') or '0')
for _, row in ipairs(redis.call('HVALS', keys.unanswered)) do
  reply[#reply + 1] = row
end
return cjson.encode(reply)
