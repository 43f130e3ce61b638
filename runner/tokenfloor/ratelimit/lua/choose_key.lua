-- Assigns a conversation to one of a model's API keys: the one whose account has had fewest for the size of its limit.
-- A conversation that already has one of these keys keeps it.
--
-- Only a reply shows a key's account and limits. So a new or idle key first gets one conversation, whose next call
-- is its probe, and the other conversations wait until every probe has ended.
--
-- args:
--   keys            the run's Redis keys
--   conversation    its number
--   field           the field of the conversation that keeps the choice
--   choices         [{name, route}], one for each API key
-- reply: {name, probes}, or {} to ask again
local args = require('store.args')
local now = require('store.now')
local accounts = require('account')
local breaker = require('circuit_breaker')

local PROBE_SECONDS = 10  -- the longest that others wait for a probe that is slow, or is never sent
local SAME_TIME_SECONDS = 1e-3  -- a time loses its last digits on being stored

local placements, conversation = args.keys.placements, args.keys.conversation .. args.conversation

local function assign(choice, probes)
  if #args.choices > 1 then  -- with no choice, it must not count against the key when other models choose
    redis.call('HINCRBY', placements, choice.name, 1)
    redis.call('HSET', conversation, args.field, choice.name)
  end
  return cjson.encode({name = choice.name, probes = probes})
end

-- The lowest token limit of a key's pools, or nil if none is known.
local function limit_of(choice)
  local lowest
  for _, pool in ipairs(choice.pools) do
    local meter = pool.meters[choice.route.main_dimension]
    if meter then lowest = math.min(lowest or math.huge, meter.limit) end
  end
  return lowest
end

local function probe_has_ended(pool, began)
  return now - began > PROBE_SECONDS or (pool.in_flight == 0 and (pool.granted_at or 0) > began - SAME_TIME_SECONDS)
end

-- 1. Keep an earlier choice.
local current = redis.call('HGET', conversation, args.field)
for _, choice in ipairs(args.choices) do
  if choice.name == current then return cjson.encode({name = current, probes = false}) end
end

-- 2. Probe each account that is not known.
local probing = false
for _, choice in ipairs(args.choices) do
  choice.account = accounts.id_of(choice.route.credential)
  choice.pools = accounts.pools_of(accounts.load(choice.account), choice.route)
  local pool = choice.pools[1]
  if not breaker.is_known(pool, choice.route) then
    local field = 'probe:' .. choice.account .. ':' .. pool.name
    if redis.call('HSETNX', placements, field, now) == 1 then return assign(choice, true) end
    probing = probing or not probe_has_ended(pool, tonumber(redis.call('HGET', placements, field)))
  end
end
if probing and redis.call('HGET', args.keys.run, 'state') == 'running' then return '{}' end

-- 3. Deal in proportion to the accounts' limits, or evenly if one is not known.
local assigned_to_account, limits_known = {}, true
for _, choice in ipairs(args.choices) do
  choice.limit, choice.assigned = limit_of(choice), tonumber(redis.call('HGET', placements, choice.name)) or 0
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
return assign(best, false)
