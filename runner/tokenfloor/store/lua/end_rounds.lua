-- Finishes a run in rounds before its last one. Conversations that are playing are shut out, so they store no outcome.
--
-- args:
--   keys, id, open_runs    the run's Redis keys, its id, and the key of its queue's set of open runs
--   look, why              the last round that counts, and the reason for stopping
--   wake_channel           the channel that waiting workers listen on
-- reply: none
local args = require('store.args')
local now = require('store.now')

local keys = args.keys
if redis.call('HGET', keys.run, 'state') ~= 'running' then return end
for _, member in ipairs(redis.call('ZRANGE', keys.released, 0, -1)) do
  redis.call('HINCRBY', keys.epochs, string.match(member, '%d+'), 1)
end
redis.call('DEL', keys.waiting, keys.released)
redis.call('HSET', keys.run, 'state', 'finished', 'advanced_at', now, 'round', args.look, 'stopped_for', args.why)
redis.call('SREM', args.open_runs, args.id)
redis.call('PUBLISH', args.wake_channel, '*')
