-- Assigns a conversation to one of a model's API keys: the one whose account has had fewest for the size of its limit.
-- A conversation that already has one of these keys keeps it.
--
-- args:
--   keys            the run's Redis keys
--   conversation    its number
--   field           the field of the conversation that keeps the choice
--   choices         [{name, route}], one for each API key
-- reply: {name}
local args = require('store.args')
local accounts = require('account')

local placements, conversation = args.keys.placements, args.keys.conversation .. args.conversation
local current = redis.call('HGET', conversation, args.field)

-- The lowest token limit on a route, or nil if none is known.
local function limit_of(account_id, route)
  local lowest
  for _, pool in ipairs(accounts.pools_of(accounts.load(account_id), route)) do
    local meter = pool.meters[route.main_dimension]
    if meter then lowest = math.min(lowest or math.huge, meter.limit) end
  end
  return lowest
end

local assigned_to_account, limits_known = {}, true
for _, choice in ipairs(args.choices) do
  if choice.name == current then return cjson.encode({name = current}) end
  choice.account = accounts.id_of(choice.route.credential)
  choice.limit = limit_of(choice.account, choice.route)
  choice.assigned = tonumber(redis.call('HGET', placements, choice.name)) or 0
  limits_known = limits_known and choice.limit ~= nil
  assigned_to_account[choice.account] = (assigned_to_account[choice.account] or 0) + choice.assigned
end

local best, least
for _, choice in ipairs(args.choices) do
  local share = (assigned_to_account[choice.account] + 1) / (limits_known and choice.limit or 1)
  if not best or share < least or (share == least and choice.assigned < best.assigned) then
    best, least = choice, share
  end
end
redis.call('HINCRBY', placements, best.name, 1)
redis.call('HSET', conversation, args.field, best.name)
return cjson.encode({name = best.name})
