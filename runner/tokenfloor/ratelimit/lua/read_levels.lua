-- Reads how much is left of each rate limit of some accounts. It changes nothing.
--
-- args: accounts (a list of ids)
-- reply: {account id: {pool name: {in_flight, meters: {meter name: {level, saturation, limit, period, source}}}}}
--   saturation    from 0 (the meter is full) to 1 (only its safety margin is left)
--   period        in seconds
local args = require('store.args')
local accounts = require('account')
local meters = require('meter')

local reply = {}
for _, id in ipairs(args.accounts) do
  reply[id] = {}
  for pool_name, pool in pairs(accounts.load(id).pools) do
    local levels = {}
    for name, meter in pairs(pool.meters) do
      local capacity = meters.capacity(meter)
      local saturation = (capacity - meter.level) / (capacity - meters.margin(meter))
      levels[name] = {level = meter.level, limit = meter.limit, period = meter.period, source = meter.source,
        saturation = math.max(0, math.min(1, saturation))}
    end
    reply[id][pool_name] = {in_flight = pool.in_flight, meters = levels}
  end
end
return cjson.encode(reply)
