-- Admits one call of a live tool, or says how long to wait. Calls are evenly spaced, so no second holds too many.
-- An admitted call is marked as sent in the same step, so that whoever takes over knows of it.
-- args: keys (the run's), conversation, epoch, attempt, row, field (the journal's mark), stake (its fee),
--       and under a cap, pace (the key that holds when the next call may go) and gap_seconds
-- reply: {result: granted | halted | wait, seconds}
local keys = args.keys
if redis.call('HEXISTS', keys.unanswered, args.attempt) == 1 then  -- the reply to an earlier ask was lost
  return cjson.encode({result = 'granted'})
end
if redis.call('HGET', keys.run, 'state') ~= 'running' or not is_current(keys, args.conversation, args.epoch) then
  return cjson.encode({result = 'halted'})
end

local over_cap = against_cap(keys, args.stake)
if over_cap then return cjson.encode({result = over_cap == 'wait' and 'wait' or 'halted', seconds = 0.2}) end

if args.pace then
  local wait = tonumber(redis.call('GET', args.pace) or 0) - now
  if wait > 0 then return cjson.encode({result = 'wait', seconds = wait}) end
  local next_call = string.format('%.6f', now + args.gap_seconds)
  redis.call('SET', args.pace, next_call, 'EX', math.ceil(args.gap_seconds) + 1)
end
redis.call('HSET', keys.unanswered, args.attempt, args.row)
hold_stake(keys, args.attempt, args.conversation, args.epoch, args.stake)
redis.call('HSET', keys.conversation .. args.conversation, args.field, args.attempt)
return cjson.encode({result = 'granted'})
