-- Works out from many headers how a provider charges tokens, and whether other traffic draws on a limit.
--
-- Each call comes with what it would cost under several rules (vendors.py). Each sample of headers (header_sample.lua)
-- shows what the provider really took. A rule whose sum matches that becomes the pool's. If the provider keeps taking
-- more than any rule explains, the rest is other traffic.
--
-- Steady other traffic can add up to just what a dearer rule would. The opening tells them apart: we then draw much in
-- a short time, in which other traffic adds little.
--
--   pool.rule            the rule that replaces the vendor's own, which is named `stated`
--   pool.quotes          {count, tokens, misses: {rule: sum}}: how far each rule was from the charges that 429s gave
--   meter.opening        see `begin_opening`
--   meter.evidence       {samples, taken, charged: {rule: sum}}, and the last sample's `offset` or `ratio`
--   meter.other_traffic  the finding, which the run's summary gives
local now = require('store.now')
local meters = require('meter')

local charging_rule = {}

local STATED, AS_SETTLED = 'stated', 'settled'

-- Shares of a meter's capacity.
local NEARLY_FULL = 0.8  -- a full bucket loses refill, which hides what was taken
local STEADY_RANGE = 0.25  -- while the level moves more than this, late headers mislead
local TELLING_USE = 0.3  -- of a window; with less, a single call would decide
local NOISE = 0.04  -- how far a sum may be out from calls that overtake each other
local ERRATIC = 0.15  -- headers that have been further out than this may show too little
local OTHER_TRAFFIC_AMOUNT = 0.15
local MEMORY = 12  -- beyond this, older evidence fades

-- Shares of what the provider took.
local MATCH, ERRATIC_MATCH, ERRATIC_SHORTFALL = 0.025, 0.06, 0.03
local BETTER_BY, BETTER_BY_IN_WINDOWS = 0.02, 0.035  -- a bucket's errors cancel from one sample to the next
local OTHER_TRAFFIC_SHARE = 0.05

local QUOTES, QUOTE_MATCH = 4, 0.06  -- 429s that give a call's charge, and how near our estimates of it are
local OPENING_SHARE = 0.25  -- of the window
local OPENING_TOLERANCE = 0.12
local CHARGED_AT_THE_END = 'usage'  -- the opening's headers may not show this rule's output yet
local OTHER_TRAFFIC_SAMPLES = 2
local ROUNDING = 2  -- a small count of requests can be out by one or two
local EVIDENCE_KEPT = 0.75

-- Returns what a call was charged, by dimension, under the pool's rule. Returns nil if that is not known.
function charging_rule.charged(pool, call)
  local tokens = pool.rule and call.result == 'answered' and call.tokens_by_rule and call.tokens_by_rule[pool.rule]
  if not tokens then return call.charged end
  local charged = {}
  for dimension, amount in pairs(call.charged) do charged[dimension] = amount end
  charged.tokens = tokens
  return charged
end

-- Adds a call to the samples of a pool's meters. `charged` is what the meters were settled with.
function charging_rule.count(pool, call, charged)
  for _, meter in pairs(pool.meters) do
    local sums = meter.sample and meters.applies(meter, call.route) and meter.sample.charged
    if sums then
      local amount = charged[meter.dimension]
      sums[AS_SETTLED] = (sums[AS_SETTLED] or 0) + amount
      -- The other rules are kept as differences, so a call that has no figures for them counts the same in all.
      local by_rule = meter.dimension == 'tokens' and call.result == 'answered' and call.tokens_by_rule
      for rule, tokens in pairs(by_rule or {}) do
        sums[rule] = (sums[rule] or 0) + tokens - amount
      end
    end
  end
end

-- Starts to watch a run's opening, at the header that set the meter's level.
function charging_rule.begin_opening(pool, meter, remaining)
  meter.opening = meter.dimension == 'tokens' and {at = now, rule = pool.rule or STATED, shown = remaining,
    taken = (meter.taken or 0) - meter.unsettled, refunded = meter.raised - meter.lowered} or nil
end

-- Follows the opening down to its lowest header. At its end, keeps only what the provider took for each token of ours.
function charging_rule.watch_opening(meter, mark, remaining, call)
  local opening = meter.opening
  if not (opening and opening.at and mark.taken) then return end
  if now - opening.at <= OPENING_SHARE * meter.burst then
    if remaining >= (opening.lowest or opening.shown) then return end
    opening.lowest, opening.reserved = remaining, mark.taken - opening.taken
    opening.seconds = math.max(0, now - call.seconds - opening.at) + meters.transit_seconds(meter)
    return
  end
  local ours = (opening.reserved or 0) - (meter.raised - meter.lowered - opening.refunded)
  meter.opening = nil
  if not opening.lowest or ours < TELLING_USE * meters.usable(meter) or (meter.scatter or 0) > ERRATIC then
    return
  end
  meter.opening = {rule = opening.rule, fall = (opening.shown - opening.lowest) / ours,
    refill = meters.rate(meter) * opening.seconds / ours}
end

-- Whether the opening showed that the provider takes less than this rule says.
local function ruled_out(meter, sums, rule)
  local opening = meter.opening
  if not (opening and opening.fall and sums[opening.rule]) or rule == STATED or rule == CHARGED_AT_THE_END then
    return false
  end
  local most = opening.fall + (meter.shape == 'bucket' and opening.refill or 0)
  return sums[rule] > (math.max(1, most) + OPENING_TOLERANCE) * sums[opening.rule]
end

-- Whether a window's headers are so late or noisy that they miss its last calls, and show too little of its use.
local function is_erratic(meter) return meter.shape ~= 'bucket' and (meter.scatter or 0) > ERRATIC end

-- What the provider took during a sample, or nil if the sample does not show that.
local function taken_in(meter, sample, evidence)
  local size, settled = meters.usable(meter), sample.charged[AS_SETTLED] or 0
  if meter.shape ~= 'bucket' then
    if (sample.most_used or 0) < TELLING_USE * size then return nil end
    local earlier, ratio = evidence.ratio, (size - sample.least_shown) / sample.most_used
    evidence.ratio = ratio
    if not earlier then return nil end  -- our count of the window in which its shape was found is only a guess
    return settled * (is_erratic(meter) and math.max(ratio, earlier) or ratio)
  end
  local earlier = evidence.offset
  local steady = math.max(sample.top, sample.least_shown) < NEARLY_FULL * size
    and sample.top - sample.bottom < STEADY_RANGE * size
  evidence.offset = steady and sample.offset or nil
  return steady and earlier and settled - (sample.offset - earlier) or nil
end

local function remember(evidence, sample, taken, size)
  local kept = evidence.taken > MEMORY * size and EVIDENCE_KEPT or 1
  local sums, settled = evidence.charged, sample.charged[AS_SETTLED] or 0
  for rule in pairs(sample.charged) do sums[rule] = sums[rule] or sums[AS_SETTLED] or 0 end
  for rule, sum in pairs(sums) do
    sums[rule] = sum * kept + settled + (rule ~= AS_SETTLED and sample.charged[rule] or 0)
  end
  evidence.taken, evidence.samples = evidence.taken * kept + taken, evidence.samples + 1
end

-- Learns from a complete sample. Returns whether the pool's rule has changed.
function charging_rule.review(pool, meter, sample)
  local evidence = meter.evidence or {samples = 0, taken = 0, charged = {}}
  meter.evidence = evidence
  local size, in_sample = meters.usable(meter), taken_in(meter, sample, evidence)
  if not in_sample then return false end
  remember(evidence, sample, in_sample, size)

  local erratic = is_erratic(meter)
  local taken, current = evidence.taken * (erratic and 1 + ERRATIC_SHORTFALL or 1), pool.rule or STATED
  local ours = evidence.charged[current] or evidence.charged[AS_SETTLED] or 0
  local best, miss = current, math.abs(taken - ours)
  for rule, sum in pairs(evidence.charged) do
    if rule ~= AS_SETTLED and math.abs(taken - sum) < miss and not ruled_out(meter, evidence.charged, rule) then
      best, miss = rule, math.abs(taken - sum)
    end
  end
  local explained = miss <= (erratic and ERRATIC_MATCH or MATCH) * taken + NOISE * size
  meter.other_traffic = not explained and evidence.samples >= OTHER_TRAFFIC_SAMPLES
    and evidence.taken - ours > OTHER_TRAFFIC_SHARE * taken + OTHER_TRAFFIC_AMOUNT * size + ROUNDING or nil
  local needed = (meter.shape == 'bucket' and BETTER_BY or BETTER_BY_IN_WINDOWS) * taken + NOISE * size
  if not explained or taken < size then return false end
  local stated_miss = math.abs(taken - (evidence.charged[STATED] or math.huge))
  if math.abs(taken - ours) - miss > needed then
    pool.rule = stated_miss - miss > needed and best or nil
  elseif stated_miss < math.abs(taken - ours) and not erratic then
    pool.rule = nil  -- the vendor's own rule needs no lead to come back
  end
  return (pool.rule or STATED) ~= current
end

-- With no headers, learns from 429s whose text gives the call's charge. Returns whether the pool's rule has changed.
function charging_rule.read_429(pool, call)
  if not (call.requested_tokens and call.tokens_by_rule) then return false end
  local quotes = pool.quotes or {count = 0, tokens = 0, misses = {}}
  pool.quotes, quotes.count, quotes.tokens = quotes, quotes.count + 1, quotes.tokens + call.requested_tokens
  local misses, current = quotes.misses, pool.rule or STATED
  for rule, tokens in pairs(call.tokens_by_rule) do
    misses[rule] = (misses[rule] or 0) + math.abs(tokens - call.requested_tokens)
  end
  if quotes.count < QUOTES then return false end
  pool.quotes = nil
  local best = current
  for rule, miss in pairs(misses) do
    if miss < (misses[best] or math.huge) then best = rule end
  end
  -- A 429 quotes only what is charged on admission, so it cannot show that a rule charges too much.
  if misses[best] > QUOTE_MATCH * quotes.tokens or (misses[current] or 0) - misses[best] < QUOTE_MATCH * quotes.tokens
      or call.tokens_by_rule[best] <= (call.tokens_by_rule[current] or 0) then
    return false
  end
  pool.rule = best ~= STATED and best or nil
  return true
end

return charging_rule
