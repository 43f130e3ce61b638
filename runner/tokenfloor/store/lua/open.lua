-- Starts a run, or resumes it with what is left to do. Every epoch rises, which shuts out jobs from an earlier start.
--
-- args:
--   keys, id, open_runs    the run's Redis keys, its id, and the key of its queue's set of open runs
--   queue, priority
--   order                  the conversations, in the order to play them
--   reopen                 the conversations whose outcome is dropped, to be played again
--   uncount                negative amounts, by name: what those had added to the run's totals
-- reply: none
local args = require('store.args')
local now = require('store.now')
local runs = require('store.run')

local keys = args.keys
for _, conversation in ipairs(args.reopen) do
  redis.call('HDEL', keys.outcomes, conversation)
end
runs.add_to_totals(keys, args.uncount)

redis.call('DEL', keys.waiting, keys.released, keys.placements)
for _, conversation in ipairs(args.order) do
  if redis.call('HEXISTS', keys.outcomes, conversation) == 0 then
    redis.call('HINCRBY', keys.epochs, conversation, 1)
    redis.call('HDEL', keys.conversation .. conversation, 'stalls')
    redis.call('RPUSH', keys.waiting, conversation)
  end
end

-- The run's elapsed time leaves out the time between starts.
local opened_at, advanced_at, earlier_seconds = unpack(
  redis.call('HMGET', keys.run, 'opened_at', 'advanced_at', 'earlier_seconds'))
earlier_seconds = opened_at and earlier_seconds + advanced_at - opened_at or 0
redis.call('HDEL', keys.run, 'reason', 'remedy', 'closing', 'pause', 'paused_until', 'tethered_until', 'delay')
redis.call('HSET', keys.run, 'state', 'running', 'queue', args.queue, 'priority', args.priority,
  'opened_at', now, 'advanced_at', now, 'awake_since', now, 'earlier_seconds', earlier_seconds)
redis.call('SADD', args.open_runs, args.id)
