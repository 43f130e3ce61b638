-- Ends a job's claim on a conversation: with its outcome, or unfinished, so that another job goes on with it.
--
-- args:
--   keys                   the run's Redis keys
--   conversation, epoch    whose it is
-- and for a finished one:
--   outcome                as JSON
--   totals                 what it adds to the run's totals
--   drop                   the journal's fields to delete
-- reply: none
local args = require('store.args')
local runs = require('store.run')

local keys, key = args.keys, args.keys.conversation .. args.conversation
if not runs.is_current(keys, args.conversation, args.epoch) then return end

redis.call('HINCRBY', keys.epochs, args.conversation, 1)
redis.call('ZREM', keys.released, args.conversation .. ':' .. args.epoch)
redis.call('HDEL', key, 'stalls', 'holder', 'claimed_epoch')
if not args.outcome then
  redis.call('LPUSH', keys.waiting, args.conversation)
  return
end
redis.call('HSET', keys.outcomes, args.conversation, args.outcome)
runs.add_to_totals(keys, args.totals)
for _, field in ipairs(args.drop) do
  redis.call('HDEL', key, field)
end
