-- Keeps a finished step, such as a turn or its score, and drops the replies that went into it.
-- args: keys, conversation, epoch, keep (fields and values), drop (fields), totals
-- reply: false when the epoch is stale
local keys, key = args.keys, args.keys.conversation .. args.conversation
if not is_current(keys, args.conversation, args.epoch) then return 'false' end

local added = 0
for field, value in pairs(args.keep) do
  added = added + redis.call('HSET', key, field, value)
end
if added > 0 then
  redis.call('HSET', key, 'stalls', 0)
  add_to_totals(keys, args.totals)
end
for _, field in ipairs(args.drop) do
  redis.call('HDEL', key, field)
end
return 'true'
