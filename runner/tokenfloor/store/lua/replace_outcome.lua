-- Replaces a conversation's outcome, unless the run is running again or another caller has replaced it.
-- args: keys, conversation, status (of the one to replace), outcome, totals
-- reply: none
local args = require('store.args')
local runs = require('store.run')

local keys = args.keys
local stored = redis.call('HGET', keys.outcomes, args.conversation)
if redis.call('HGET', keys.run, 'state') == 'running' or not stored then return end
if cjson.decode(stored).status ~= args.status then return end
redis.call('HSET', keys.outcomes, args.conversation, args.outcome)
runs.add_to_totals(keys, args.totals)
