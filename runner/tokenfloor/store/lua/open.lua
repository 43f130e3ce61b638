-- Starts a run, or starts it again with what is left to do.
-- args: keys, id, open_runs, queue, priority, order (conversations, first to be played first),
--       reopen (conversations whose outcome is dropped), uncount (what those had added to the totals)
local keys = args.keys
for _, conversation in ipairs(args.reopen) do
  redis.call('HDEL', keys.outcomes, conversation)
end
add_to_totals(keys, args.uncount)

redis.call('DEL', keys.waiting, keys.released, keys.placements)
for _, conversation in ipairs(args.order) do
  if redis.call('HEXISTS', keys.outcomes, conversation) == 0 then
    redis.call('HINCRBY', keys.epochs, conversation, 1)
    redis.call('HDEL', keys.conversation .. conversation, 'stalls')
    redis.call('RPUSH', keys.waiting, conversation)
  end
end

local before = redis.call('HMGET', keys.run, 'opened_at', 'advanced_at', 'earlier_seconds')
local earlier_seconds = before[1] and before[3] + before[2] - before[1] or 0
redis.call('HDEL', keys.run, 'reason', 'closing', 'pause', 'paused_until', 'tethered_until')
redis.call('HSET', keys.run, 'state', 'running', 'queue', args.queue, 'priority', args.priority,
  'opened_at', now, 'advanced_at', now, 'awake_since', now, 'earlier_seconds', earlier_seconds)
redis.call('SADD', args.open_runs, args.id)
