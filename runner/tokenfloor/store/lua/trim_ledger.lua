-- Drops the oldest rows of a proxy's ledger, once they are in its archive's file. It is safe to repeat.
--
-- args:
--   keys             the run's Redis keys
--   attempts         those of the rows, oldest first
--   before, after    the file's length in bytes without these rows and with them, as strings
-- reply: none
local args = require('store.args')

local keys = args.keys
if (redis.call('HGET', keys.run, 'moved_bytes') or '0') ~= args.before then return end
redis.call('HSET', keys.run, 'moved_bytes', args.after)
redis.call('LTRIM', keys.ledger, #args.attempts, -1)
redis.call('SREM', keys.attempts, unpack(args.attempts))
