-- Adds a run to the list of runs, and drops those that have expired.
--
-- args: runs (the list's key), id, created_at (Unix seconds), manifest_key (with %s for a run's id)
-- reply: none
local args = require('store.args')

for _, id in ipairs(redis.call('ZRANGE', args.runs, 0, -1)) do
  if redis.call('EXISTS', string.format(args.manifest_key, id)) == 0 then redis.call('ZREM', args.runs, id) end
end
redis.call('ZADD', args.runs, args.created_at, args.id)
