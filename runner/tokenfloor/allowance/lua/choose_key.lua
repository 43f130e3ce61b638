-- Gives a conversation one of a model's keys: the one whose account has had least for its size.
-- args: keys (the run's), conversation, field (where the conversation keeps its choice),
--       choices [{name, route}]
-- reply: {name}
local placements, conversation = args.keys.placements, args.keys.conversation .. args.conversation
local current = redis.call('HGET', conversation, args.field)

local given, sizes_known = {}, true
for _, choice in ipairs(args.choices) do
  if choice.name == current then return cjson.encode({name = current}) end
  choice.account = account_of(choice.route.credential)
  local meters = pools_of(load_account(choice.account), choice.route)
  for _, pool in ipairs(meters) do
    local meter = pool.meters[choice.route.main_dimension]
    if meter then choice.size = math.min(choice.size or math.huge, meter.limit) end
  end
  sizes_known = sizes_known and choice.size ~= nil
  choice.given = tonumber(redis.call('HGET', placements, choice.name)) or 0
  given[choice.account] = (given[choice.account] or 0) + choice.given
end

local best, least
for _, choice in ipairs(args.choices) do
  local load = (given[choice.account] + 1) / (sizes_known and choice.size or 1)
  if not best or load < least or (load == least and choice.given < best.given) then best, least = choice, load end
end
redis.call('HINCRBY', placements, best.name, 1)
redis.call('HSET', conversation, args.field, best.name)
return cjson.encode({name = best.name})
