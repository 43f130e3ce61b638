-- Drops a conversation's outcome from a run that has stopped, unless another caller has.
-- args: keys, conversation, uncount (negative amounts, by name: what it had added to the run's totals)
-- reply: none
local args = require('store.args')
local runs = require('store.run')

if redis.call('HGET', args.keys.run, 'state') == 'running' then return end
if redis.call('HDEL', args.keys.outcomes, args.conversation) == 1 then runs.add_to_totals(args.keys, args.uncount) end
