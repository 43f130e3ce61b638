-- Lists the runs that are in Redis, newest first. It changes nothing.
--
-- args: runs (the list's key), keys (a run's, with %s for its id), lock (the key of its lock, likewise)
-- reply: [{run_id, created_at, state, queue, priority, advanced_at, waiting, rows, locked}], with times in Unix seconds
local args = require('store.args')

local listed, found = redis.call('ZREVRANGE', args.runs, 0, -1, 'WITHSCORES'), {}
for index = 1, #listed, 2 do
  local id = listed[index]
  local run = redis.call('HMGET', args.keys.run:format(id), 'state', 'queue', 'priority', 'advanced_at')
  if run[1] then
    found[#found + 1] = {run_id = id, created_at = listed[index + 1], state = run[1], queue = run[2],
      priority = tonumber(run[3]), advanced_at = tonumber(run[4]),
      waiting = redis.call('LLEN', args.keys.waiting:format(id)),
      rows = redis.call('LLEN', args.keys.ledger:format(id)),
      locked = redis.call('EXISTS', args.lock:format(id)) == 1}
  end
end
return cjson.encode(found)
