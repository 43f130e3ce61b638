-- Deletes fields of a conversation, and takes from the run's totals what they had added. It is safe to repeat.
--
-- args:
--   keys                   the run's Redis keys
--   conversation, epoch    whose it is
--   fields                 the fields to delete
--   totals                 negative amounts, by name
-- reply: none
local args = require('store.args')
local runs = require('store.run')

local keys, key = args.keys, args.keys.conversation .. args.conversation
if not runs.is_current(keys, args.conversation, args.epoch) then return end

local dropped = 0
for _, field in ipairs(args.fields) do
  dropped = dropped + redis.call('HDEL', key, field)
end
if dropped > 0 then runs.add_to_totals(keys, args.totals) end
