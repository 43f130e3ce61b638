-- Finds out which models of an account share a rate limit.
--
-- All models start in one pool. If that is wrong we go too slowly, which is safer than drawing 429s.
-- One model is the pool's `leader`, and its headers correct the meters (last at `led_at`). Any other model is
--   compared   Its headers are checked against the meters, and correct nothing.
--   trusted    They have agreed ten times, so they correct the meters too.
--   moved      They show other limits, or a level that stays far off. It goes to a pool with its limits, or a new one.
--
-- account.models has, by the provider's name for the model:
--   pool, left        the name of its pool, and the set of those that it has moved out of
--   agreed            the replies that agreed with the meters
--   odd, odd_at       the replies in a row that did not, and the time of the last
--   on_trial          it has a pool to itself for one call, which was too large for the shared pool (acquire.lua)
local now = require('store.now')
local accounts = require('account')
local headers = require('headers')
local meters = require('meter')

local discovery = {}

local AGREEMENTS_TO_TRUST = 10  -- two separate buckets may pass the same level by chance, but not this often
local DISAGREEMENTS_TO_MOVE = 3  -- one or two may be late headers

-- Shares of a meter's capacity.
local DISAGREEMENT_GAP = 0.15  -- more than wrong token estimates explain
local FAR_ABOVE_GAP = 0.35  -- other traffic only lowers a level, so a header this much higher is another bucket's
local TELLING_LEVEL = 0.5  -- full buckets all look alike, so only a level under this counts as agreement

local function same_limits(pool, call)
  for _, reading in ipairs(call.readings) do
    local meter = pool.meters[headers.meter_name(reading, call.route)]
    if meter and meter.source == 'provider' and reading.limit and reading.limit ~= meter.limit then return false end
  end
  return true
end

-- Returns 'agrees', 'unclear', 'disagrees' or 'far above'.
local function compare_levels(pool, marks, call)
  local agrees = false
  for _, reading in ipairs(call.readings) do
    local name = headers.meter_name(reading, call.route)
    local meter = pool.meters[name]
    if reading.remaining and marks[name] and meter.heard then
      local gap = headers.gap(meter, marks[name], reading, call) / meters.capacity(meter)
      -- High headers raise the level only slowly, so the leader's own may be well above it.
      local under_leader = (meter.last_gap or 0) / meters.capacity(meter) - gap
      if under_leader > FAR_ABOVE_GAP then return 'disagrees' end
      local alike = math.abs(under_leader) <= DISAGREEMENT_GAP
      if gap > 0 then gap = math.max(0, gap - (meter.scatter or 0)) end
      if math.abs(gap) > DISAGREEMENT_GAP then return gap > FAR_ABOVE_GAP and 'far above' or 'disagrees' end
      agrees = agrees or (alike and reading.remaining < TELLING_LEVEL * meters.capacity(meter))
    end
  end
  return agrees and 'agrees' or 'unclear'
end

-- An error of ours passes when the leader's headers correct it, so a disagreement counts again only after those.
local function count_finding(model, pool, finding)
  if finding == 'agrees' or finding == 'unclear' then
    model.agreed, model.odd = model.agreed + (finding == 'agrees' and 1 or 0), 0
  elseif finding == 'far above' or model.odd == 0 or pool.led_at > model.odd_at then
    model.agreed, model.odd, model.odd_at = 0, model.odd + 1, now
  end
end

-- Moves a model to a pool with its limits that it has not tried, or else to a new one. Returns the pool if it leads it.
local function move(account, model, call)
  model.left[model.pool], model.agreed, model.odd = true, 0, 0
  model.pool = accounts.own_pool_name(call.route)
  for name, pool in pairs(account.pools) do
    if pool.leader and not model.left[name] and same_limits(pool, call) then model.pool = name end
  end
  local joined = accounts.pools_of(account, call.route)[1]
  if joined.leader then return nil end
  joined.leader, joined.led_at, joined.heard_at = call.route.model, now, now
  return joined
end

-- Learns from a call that `pool` granted. Returns the pool that its headers should correct, or nil while in doubt.
function discovery.pool_for_headers(account, pool, marks, call)
  local route = call.route
  if route.own_pool or #call.readings == 0 then return pool end
  local model = account.models[route.model] or accounts.add_model(account, route, pool.name)
  if model.pool ~= pool.name then return nil end  -- it moved while this call was in flight

  local failed_trial = model.on_trial and call.result ~= 'answered'
  model.on_trial = nil
  if failed_trial then return move(account, model, call) end

  local limits_match = same_limits(pool, call)
  local other_leader = pool.leader and pool.leader ~= route.model
  local other_leader_is_active = other_leader and not pool.stale and now - pool.led_at < route.burst
  if not other_leader or (limits_match and not other_leader_is_active) then
    pool.leader, pool.led_at = route.model, now
    return pool
  end
  if not limits_match then return move(account, model, call) end

  if model.agreed >= AGREEMENTS_TO_TRUST then
    pool.led_at = now
    return pool
  end
  count_finding(model, pool, compare_levels(pool, marks, call))
  if model.odd < DISAGREEMENTS_TO_MOVE then return nil end
  return move(account, model, call)
end

return discovery
