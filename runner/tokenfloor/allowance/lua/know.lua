-- What is known of the allowance that each route draws on. Changes nothing.
-- args: routes
-- reply: a list, in the same order, of {account, organisation, pool, meters: [{dimension, limit, period, source}]}
local known = {}
for index, route in ipairs(args.routes) do
  local account = load_account(account_of(route.credential))
  local pool, meters = pools_of(account, route)[1], {}
  for _, meter in pairs(pool.meters) do
    if applies(meter, route) then
      meters[#meters + 1] = {dimension = meter.dimension, limit = meter.base or meter.limit, period = meter.period,
        source = meter.source}
    end
  end
  known[index] = {account = account.id, organisation = account.organisation, pool = pool.name, meters = meters,
    heard = account.models[route.model] ~= nil or (route.own_pool and pool.heard_at ~= nil)}
end
return cjson.encode(known)
