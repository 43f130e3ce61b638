-- Tells from reset headers whether a pool's limits are token buckets, fixed windows or sliding windows.
--
-- A reset header gives the time until the whole limit is free again. After a call that was accepted, that is
--   in a bucket            the time to refill what has been used
--   in a sliding window    the window's length, since this call has only just entered it
--   in a fixed window      the time to the window's end, which stays where it is however much is used
-- One header can fit by chance, so each is a vote. pool.votes has them, by shape, and older ones fade.
-- meter.anchor is the earlier header by which a fixed window's end is seen to stay.
local now = require('store.now')
local meters = require('meter')

local reset_header = {}

local VOTE_KEPT = 0.95
local VOTES_TO_WIN, LEAD_TO_WIN = 3.5, 2
local PRECISION_SECONDS = 0.002  -- the header is in milliseconds

-- Shares of the capacity, or of the window.
local BUCKET_TOLERANCE = 0.002
local TELLING_USE = 0.03
local SAME_END = 0.05
local END_MOVES_LESS = 0.3  -- than this share of what a bucket's would

local function end_stays(meter, reading, ends_at)
  local anchor = meter.anchor
  if not anchor or math.abs(ends_at - anchor.ends_at) > SAME_END * meter.burst then
    meter.anchor = {ends_at = ends_at, remaining = reading.remaining}
    return false
  end
  local used = anchor.remaining - reading.remaining
  return used > math.max(TELLING_USE * meters.capacity(meter), 2 * reading.coarseness)
    and math.abs(ends_at - anchor.ends_at) < END_MOVES_LESS * used / meters.rate(meter)
end

-- The one shape that a reading fits, or nil.
local function shape_shown(meter, reading, call)
  local size, rate = meters.capacity(meter), meters.rate(meter)
  local refills = math.abs(reading.remaining + reading.reset * rate - size)
    <= BUCKET_TOLERANCE * size + reading.coarseness + PRECISION_SECONDS * rate
  local slides = math.abs(reading.reset - meter.burst) <= PRECISION_SECONDS
  if refills or slides then
    meter.anchor = nil
    return refills ~= slides and (refills and 'bucket' or 'sliding') or nil
  end
  local ends_at = now - call.seconds + reading.reset
  return reading.reset < meter.burst and end_stays(meter, reading, ends_at) and 'window' or nil
end

-- Counts the vote of one reading, and sets pool.shape when a shape leads clearly.
function reset_header.vote(pool, meter, reading, call)
  if not (reading.reset and reading.remaining) or call.result == 'refused' then return end
  local shown = shape_shown(meter, reading, call)
  -- Some sliding windows give the time until their oldest call leaves, which looks like a fixed window's end.
  if not shown or (shown == 'window' and pool.slides) then return end
  local votes, rival = pool.votes or {}, 0
  for shape, count in pairs(votes) do
    votes[shape] = count * VOTE_KEPT
    if shape ~= shown then rival = math.max(rival, votes[shape]) end
  end
  votes[shown] = (votes[shown] or 0) + 1
  pool.votes = votes
  if votes[shown] >= math.max(VOTES_TO_WIN, LEAD_TO_WIN * rival) then pool.shape = shown end
end

return reset_header
