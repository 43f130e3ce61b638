-- Finding a pace from 429s alone, when no header explains them. The pool gets one more meter, `felt`.
-- Between two refusals the provider's bucket went from empty to empty, so what it took in between is its rate.
local CALLS_TO_MEASURE = 10

local function known_limit(pool, dimension)
  local meter = pool.meters[dimension]
  return meter and meter.limit
end

local function count_accepted(pool, route, charged)
  local amount = charged[route.main_dimension]
  local kept = math.exp(-(now - (pool.lately_at or now)) / route.burst)
  pool.lately, pool.calls_lately = (pool.lately or 0) * kept + amount, (pool.calls_lately or 0) * kept + 1
  pool.lately_at = now
  local felt = pool.meters.felt
  if not felt then return end
  felt.accepted, felt.calls, felt.untried = felt.accepted + amount, felt.calls + 1, nil
  if not felt.measured then felt.base = felt.base * 1.05 end
end

local function slow_down(pool, route)
  local felt = pool.meters.felt
  if felt and felt.untried then return end
  if not felt then
    local known = known_limit(pool, route.main_dimension)
    if not known and (pool.calls_lately or 0) < CALLS_TO_MEASURE then return end
    felt = new_meter({dimension = route.main_dimension, limit = known and 0.7 * known or pool.lately * 60 / route.burst,
      period = 60, burst = route.burst / 10, shape = 'bucket'})
    felt.source, felt.accepted, felt.calls, felt.since = 'feel', 0, 0, now
    pool.meters.felt = felt
  elseif felt.calls >= CALLS_TO_MEASURE then
    felt.limit = math.max(0.25 * felt.limit, 0.95 * felt.accepted * 60 / (now - felt.since))
    felt.measured, felt.accepted, felt.calls, felt.since = true, 0, 0, now
  else
    felt.limit = 0.7 * felt.limit
  end
  felt.limit = math.max(1, felt.limit)
  felt.base, felt.slowed_to, felt.slowed_at = felt.limit, felt.limit, now
  felt.untried, felt.level, felt.low = true, 0, 0
end

-- A guess is raised quickly and a measured pace slowly, until the provider objects again or the meter is needless.
local function speed_up(pool, route)
  local felt = pool.meters.felt
  if not felt then return end
  local windows = (now - felt.slowed_at) / route.burst
  felt.limit = felt.base * (felt.measured and 1 + 0.05 * windows ^ 2 or 4 ^ math.min(windows, 10))
  if felt.limit > (known_limit(pool, felt.dimension) or 64 * felt.slowed_to) then pool.meters.felt = nil end
end
