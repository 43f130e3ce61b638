-- Moves a run in rounds on from round `look`, unless another caller has.
-- args: keys, look
-- reply: none
local args = require('store.args')

if tonumber(redis.call('HGET', args.keys.run, 'round') or 1) == args.look then
  redis.call('HSET', args.keys.run, 'round', args.look + 1)
end
