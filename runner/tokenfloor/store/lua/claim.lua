-- Gives a released conversation to one job, and counts the deliveries since it last made progress.
-- args: keys, conversation, epoch, holder (a name for this attempt to claim), lease_seconds
-- reply: true, or false when the epoch is stale or another job has it
local keys, key = args.keys, args.keys.conversation .. args.conversation
if not is_current(keys, args.conversation, args.epoch) then return 'false' end

local held = redis.call('HMGET', key, 'claimed_epoch', 'holder')
if tonumber(held[1]) == args.epoch then return tostring(held[2] == args.holder) end

redis.call('HSET', key, 'claimed_epoch', args.epoch, 'holder', args.holder)
redis.call('HINCRBY', key, 'stalls', 1)
redis.call('ZADD', keys.released, 'XX', now + args.lease_seconds, args.conversation .. ':' .. args.epoch)
return 'true'
