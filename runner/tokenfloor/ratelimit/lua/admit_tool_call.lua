-- Admits one call of a live tool under its rate limit and the run's spend cap, or says how long to wait.
-- Calls are evenly spaced, so no second holds too many. An admitted call is marked as sent in the same step,
-- so that a worker which takes the conversation over knows of it. It is safe to repeat.
--
-- args:
--   keys                     the run's Redis keys
--   conversation, epoch, attempt     whose call it is
--   row                      its ledger row, in case no answer is ever recorded
--   field                    the field of the conversation that marks it as sent
--   stake?                   its fee; see store/lua/lib/spend.lua
--   pace?, gap_seconds?      for a rate limit: the key that holds when the next call may go, and the time between calls
-- reply: {result: granted | halted | wait, seconds (to wait)}
local args = require('store.args')
local now = require('store.now')
local runs = require('store.run')
local spend = require('store.spend')

local CAP_POLL_SECONDS = 0.2  -- nothing wakes a tool call that waits for room under the spend cap

local keys = args.keys
if redis.call('HEXISTS', keys.unanswered, args.attempt) == 1 then  -- our earlier reply was lost
  return cjson.encode({result = 'granted'})
end
if redis.call('HGET', keys.run, 'state') ~= 'running' or not runs.is_current(keys, args.conversation, args.epoch) then
  return cjson.encode({result = 'halted'})
end

local over_cap = spend.check_run_cap(keys, args.stake)
if over_cap then
  return cjson.encode({result = over_cap == 'wait' and 'wait' or 'halted', seconds = CAP_POLL_SECONDS})
end

if args.pace then
  local wait = tonumber(redis.call('GET', args.pace) or 0) - now
  if wait > 0 then return cjson.encode({result = 'wait', seconds = wait}) end
  local next_call = string.format('%.6f', now + args.gap_seconds)
  redis.call('SET', args.pace, next_call, 'EX', math.ceil(args.gap_seconds) + 1)
end
redis.call('HSET', keys.unanswered, args.attempt, args.row)
spend.reserve(keys, args.attempt, args.conversation, args.epoch, args.stake)
redis.call('HSET', keys.conversation .. args.conversation, args.field, args.attempt)
return cjson.encode({result = 'granted'})
