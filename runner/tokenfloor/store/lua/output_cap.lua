-- The default output cap of one role on one model, which all of a run's workers share.
-- It is {cap, enough (the highest that a whole reply has needed), first (the call that goes alone until there is one)}.
-- args: keys, caps (the hash), name, call (an id), conversation, epoch, alone_seconds, action, and by action:
--   take            a call is about to start
--   raise, cap      its reply was cut off, and it asks again with `cap`
--   lower, cap      `cap` was rejected as too high, and it asks again with less
--   confirm, cap    its reply was whole, and `cap` is enough
--   withdraw, cap   it got no whole reply, so `cap`, if it raised to one, is not the cure
-- reply: {cap, enough, wait}
local args = require('store.args')
local now = require('store.now')
local runs = require('store.run')

local stored = redis.call('HGET', args.caps, args.name)
local state = stored and cjson.decode(stored) or {cap = 0, enough = 0}
local first, wait = state.first, false
local goes_first = first and first.call == args.call

if args.action == 'take' then
  if state.enough > 0 then return cjson.encode({cap = state.cap, enough = state.enough, wait = false}) end
  wait = first ~= nil and not goes_first and now - first.since < args.alone_seconds
    and runs.is_current(args.keys, first.conversation, first.epoch)
    and redis.call('HGET', args.keys.run, 'state') == 'running'
  if not wait then
    state.first = {call = args.call, conversation = args.conversation, epoch = args.epoch, since = now}
  end
elseif args.action == 'raise' then
  state.cap = math.max(state.cap, args.cap)
  if goes_first then first.since = now end
elseif args.action == 'confirm' then
  state.cap, state.enough, state.first = math.max(state.cap, args.cap), math.max(state.enough, args.cap), nil
else
  if args.cap and state.cap <= args.cap then state.cap = state.enough end
  if goes_first and args.action == 'withdraw' then state.first = nil end
end

if not wait then redis.call('HSET', args.caps, args.name, cjson.encode(state)) end
return cjson.encode({cap = state.cap, enough = state.enough, wait = wait})
