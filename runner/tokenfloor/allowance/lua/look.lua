-- Reads how much of each meter is drawn, and changes nothing.
-- args: accounts (ids)
-- reply: {account id: {pool name: {in_flight, meters: {name: {level, saturation, limit, period, source}}}}}
local seen = {}
for _, id in ipairs(args.accounts) do
  seen[id] = {}
  for pool_name, pool in pairs(load_account(id).pools) do
    local meters = {}
    for name, meter in pairs(pool.meters) do
      local usable = capacity(meter) - margin(meter, 0)
      meters[name] = {level = meter.level, limit = meter.limit, period = meter.period, source = meter.source,
        saturation = math.max(0, math.min(1, (capacity(meter) - meter.level) / usable))}
    end
    seen[id][pool_name] = {in_flight = pool.in_flight, meters = meters}
  end
end
return cjson.encode(seen)
