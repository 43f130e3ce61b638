-- Saves a finished step of a conversation, such as a turn or its score, and drops the replies that went into it.
-- It is safe to repeat: the totals are added only if a value changes.
--
-- args:
--   keys                   the run's Redis keys
--   conversation, epoch    whose it is
--   keep                   the values to save, by field
--   drop                   the journal's fields to delete
--   totals                 what the step adds to the run's totals
-- reply: true, or false when the epoch is out of date
local args = require('store.args')
local runs = require('store.run')

local keys, key = args.keys, args.keys.conversation .. args.conversation
if not runs.is_current(keys, args.conversation, args.epoch) then return 'false' end

local changed = false
for field, value in pairs(args.keep) do
  if redis.call('HGET', key, field) ~= value then
    redis.call('HSET', key, field, value)
    changed = true
  end
end
if changed then
  redis.call('HSET', key, 'stalls', 0)
  runs.add_to_totals(keys, args.totals)
end
for _, field in ipairs(args.drop) do
  redis.call('HDEL', key, field)
end
return 'true'
