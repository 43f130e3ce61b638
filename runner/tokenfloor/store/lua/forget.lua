-- Drops fields of a conversation, and takes from the totals what they had added.
-- args: keys, conversation, epoch, fields, totals
local keys, key = args.keys, args.keys.conversation .. args.conversation
if not is_current(keys, args.conversation, args.epoch) then return end

local dropped = 0
for _, field in ipairs(args.fields) do
  dropped = dropped + redis.call('HDEL', key, field)
end
if dropped > 0 then add_to_totals(keys, args.totals) end
