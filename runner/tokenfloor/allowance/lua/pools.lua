-- Telling pools apart. Models share one until their headers show that they do not: the safe way to be wrong.
-- A pool follows its leader's headers, and those of models that have agreed with it for long enough.
local AGREEMENTS_TO_TRUST, ODDITIES_TO_LEAVE = 10, 3

local function same_limits(pool, call)
  for _, reading in ipairs(call.readings) do
    local meter = pool.meters[meter_name(reading, call.route)]
    if meter and meter.source == 'provider' and reading.limit and reading.limit ~= meter.limit then return false end
  end
  return true
end

-- Full buckets look alike, so only a level that is well drawn down counts as agreement.
local function compare_levels(pool, marks, call)
  local agrees = false
  for _, reading in ipairs(call.readings) do
    local name = meter_name(reading, call.route)
    local meter = pool.meters[name]
    if reading.remaining and marks[name] and meter.heard then
      local gap = disagreement(meter, marks[name], reading, call) / capacity(meter)
      if math.abs(gap) > 0.15 then return gap > 0.35 and 'far above' or 'odd' end
      agrees = agrees or reading.remaining < 0.5 * capacity(meter)
    end
  end
  return agrees and 'agrees' or 'unclear'
end

local function move_on(account, model, call)
  model.left[model.pool], model.agreed, model.odd = true, 0, 0
  model.pool = 'model:' .. call.route.model
  for name, pool in pairs(account.pools) do
    if pool.leader and not model.left[name] and same_limits(pool, call) then model.pool = name end
  end
end

-- Returns the pool that this call's headers describe, or nil while that is in doubt.
local function pool_described(account, pool, marks, call)
  local route = call.route
  if route.own_pool or #call.readings == 0 then return pool end
  local model = account.models[route.model] or {pool = pool.name, left = {}, agreed = 0, odd = 0}
  account.models[route.model] = model
  if model.pool ~= pool.name then return nil end

  local led = pool.leader and pool.leader ~= route.model and not pool.stale and now - pool.led_at < route.burst
  -- A model on trial has an allowance of its own if it was answered, and otherwise looks for one with its limits.
  local misplaced = model.on_trial and call.result ~= 'answered'
  model.on_trial = nil
  local alike = not misplaced and same_limits(pool, call)
  if not misplaced and not led and (alike or not pool.leader or pool.leader == route.model) then
    pool.leader, pool.led_at = route.model, now
    return pool
  end
  if alike then
    if model.agreed >= AGREEMENTS_TO_TRUST then
      pool.led_at = now
      return pool
    end
    local finding = compare_levels(pool, marks, call)
    -- A small error of ours passes once the leader's headers have put it right, so only what outlasts them counts.
    if finding == 'agrees' or finding == 'unclear' then
      model.agreed, model.odd = model.agreed + (finding == 'agrees' and 1 or 0), 0
    elseif finding == 'far above' or model.odd == 0 or pool.led_at > model.odd_at then
      model.agreed, model.odd, model.odd_at = 0, model.odd + 1, now
    end
    if model.odd < ODDITIES_TO_LEAVE then return nil end
  end

  move_on(account, model, call)
  local joined = pools_of(account, route)[1]
  if joined.leader then return nil end
  joined.leader, joined.led_at, joined.heard_at = route.model, now, now
  return joined
end
