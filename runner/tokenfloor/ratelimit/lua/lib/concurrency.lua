-- Finds a provider's limit on calls at once, which no header shows, from 429s.
--
-- The pool gets one more meter, `in_flight`. Now and then it tries a higher limit, less often after each that fails.
--   base               the limit that is known to be accepted; this is what users are shown
--   lowered_at         when a 429 last lowered it
--   answers, patience  the calls answered at the limit since it last changed, and how many earn a higher one
-- For 429s that do not say why, the pool keeps `refused_beside` and `refused_alike`: the other calls that were
-- in flight at the last one, and how many in a row had that number.
local now = require('store.now')
local meters = require('meter')

local concurrency = {}

local ALIKE_TO_BELIEVE = 3
local FIRST_PATIENCE_ROUNDS = 2  -- a round is as many calls as the limit
local PATIENCE_GROWTH, MAX_PATIENCE_ROUNDS = 4, 200
local RAISE_SHARE = 0.1

local function set_limit(meter, limit, base)
  meter.limit, meter.base, meter.answers = limit, base, 0
end

-- Whether a 429 that does not say why is about calls at once: it keeps coming at the same number of them.
function concurrency.explains(pool, lease)
  local meter, beside = pool.meters.in_flight, lease.beside or 0
  if meter then return meter.limit > meter.base and beside >= meter.base end
  pool.refused_alike = beside == pool.refused_beside and pool.refused_alike + 1 or 1
  pool.refused_beside = beside
  return beside > 1 and pool.refused_alike >= ALIKE_TO_BELIEVE
end

-- Lowers the limit after a 429. When many calls are refused together, those still in flight at the end were accepted.
function concurrency.lower(pool, lease)
  local meter, limit = pool.meters.in_flight, pool.in_flight
  if not meter then
    meter = meters.new({dimension = 'in_flight', shape = 'slots', limit = limit, period = 1, burst = 1})
    meter.source, meter.patience, meter.lowered_at = 'feel', FIRST_PATIENCE_ROUNDS, now
    pool.meters.in_flight = meter
  elseif lease.at > meter.lowered_at then
    limit = math.min(meter.base, meter.limit - 1)
    meter.patience, meter.lowered_at = math.min(MAX_PATIENCE_ROUNDS, meter.patience * PATIENCE_GROWTH), now
  else
    limit = math.min(meter.base, limit)
  end
  set_limit(meter, math.max(1, limit), math.max(1, limit))
end

-- Counts an answer, and tries a higher limit after enough of them.
function concurrency.count_accepted(pool, lease)
  local meter = pool.meters.in_flight
  if not meter or (lease.beside or 0) + 1 < meter.limit then return end
  meter.answers = meter.answers + 1
  local on_trial = meter.limit > meter.base
  if meter.answers < (on_trial and FIRST_PATIENCE_ROUNDS or meter.patience) * meter.limit then return end
  if on_trial then meter.patience = FIRST_PATIENCE_ROUNDS end
  set_limit(meter, meter.limit + math.ceil(RAISE_SHARE * meter.limit), meter.limit)
end

return concurrency
