-- Gives a released conversation to one job. It counts, in `stalls`, the deliveries since the last progress.
--
-- args:
--   keys                   the run's Redis keys
--   conversation, epoch    whose it is
--   holder                 a name for this attempt to claim, which makes it safe to repeat
--   lease_seconds          how long the claim lasts unless it is renewed
-- reply: true, or false when the epoch is out of date or another job has it
local args = require('store.args')
local now = require('store.now')
local runs = require('store.run')

local keys, key = args.keys, args.keys.conversation .. args.conversation
if not runs.is_current(keys, args.conversation, args.epoch) then return 'false' end

local held = redis.call('HMGET', key, 'claimed_epoch', 'holder')
if tonumber(held[1]) == args.epoch then return tostring(held[2] == args.holder) end

redis.call('HSET', key, 'claimed_epoch', args.epoch, 'holder', args.holder)
redis.call('HINCRBY', key, 'stalls', 1)
redis.call('ZADD', keys.released, 'XX', now + args.lease_seconds, args.conversation .. ':' .. args.epoch)
return 'true'
