-- Reads the rate limits that are known for each route. It changes nothing.
--
-- args: routes (see lib/account.lua)
-- reply: for each route, {account, organisation?, pool, heard, meters: [{dimension, limit, period, source}]}
--   heard     whether this model has had a reply, so that the limits are its own and not just another model's
--   period    in seconds
local args = require('store.args')
local accounts = require('account')
local meters = require('meter')

local reply = {}
for index, route in ipairs(args.routes) do
  local account = accounts.load(accounts.id_of(route.credential))
  local pool, limits = accounts.pools_of(account, route)[1], {}
  for _, meter in pairs(pool.meters) do
    if meters.applies(meter, route) then
      limits[#limits + 1] = {dimension = meter.dimension, limit = meter.base or meter.limit, period = meter.period,
        source = meter.source}
    end
  end
  reply[index] = {account = account.id, organisation = account.organisation, pool = pool.name, meters = limits,
    heard = account.models[route.model] ~= nil or (route.own_pool and pool.heard_at ~= nil)}
end
return cjson.encode(reply)
