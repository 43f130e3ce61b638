-- Ends a job's hold on a conversation: with its outcome, or unfinished, to be played on by another.
-- args: keys, conversation, epoch, and for a finished one, outcome, totals, drop (fields no longer needed)
local keys, key = args.keys, args.keys.conversation .. args.conversation
if not is_current(keys, args.conversation, args.epoch) then return end

redis.call('HINCRBY', keys.epochs, args.conversation, 1)
redis.call('ZREM', keys.released, args.conversation .. ':' .. args.epoch)
redis.call('HDEL', key, 'stalls', 'holder', 'claimed_epoch')
if not args.outcome then
  redis.call('LPUSH', keys.waiting, args.conversation)
  return
end
redis.call('HSET', keys.outcomes, args.conversation, args.outcome)
add_to_totals(keys, args.totals)
for _, field in ipairs(args.drop) do
  redis.call('HDEL', key, field)
end
