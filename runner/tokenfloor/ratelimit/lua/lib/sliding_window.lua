-- The log behind a sliding window: what our calls took in the last window, in a hundred slots. Times are in seconds.
--
-- A log is {window, extra, first, amounts, total}. `amounts` has a sum for each slot, from slot number `first`.
local now = require('store.now')

local sliding_window = {}

local SLOTS = 100
-- A call stays a little longer than a window, since the provider counts from when it arrives. 429s lengthen that.
local LEAST_EXTRA_SLOTS, MOST_EXTRA_SLOTS = 1, 8
local EXTRA_FORGOTTEN_PER_WINDOW = 0.2

function sliding_window.slot_at(log, time) return math.floor(time * SLOTS / log.window) end

local function expiry(log, slot) return (slot + 1 + SLOTS + math.floor(log.extra)) * log.window / SLOTS end

-- Adds an amount to a slot, or takes it out if it is negative. A slot that has expired stays so.
function sliding_window.add(log, slot, amount)
  local amounts = log.amounts
  if #amounts == 0 then log.first = math.min(slot, sliding_window.slot_at(log, now)) end
  local index = slot - log.first + 1
  if index < 1 then return end
  for empty = #amounts + 1, index do amounts[empty] = 0 end
  amount = math.max(amount, -amounts[index])
  amounts[index], log.total = amounts[index] + amount, log.total + amount
end

-- Starts a log. We cannot tell when the `used` amount was taken, so it counts as taken now.
function sliding_window.new(window, used)
  local log = {window = window, extra = LEAST_EXTRA_SLOTS, amounts = {}, total = 0}
  if used > 0 then sliding_window.add(log, sliding_window.slot_at(log, now), used) end
  return log
end

function sliding_window.drop_expired(log)
  while #log.amounts > 0 and expiry(log, log.first) <= now do
    log.first, log.total = log.first + 1, log.total - table.remove(log.amounts, 1)
    log.extra = math.max(LEAST_EXTRA_SLOTS, log.extra - EXTRA_FORGOTTEN_PER_WINDOW / SLOTS)
  end
end

-- Keeps calls in the log for longer, after a 429 has shown that the provider still counted some that we had dropped.
function sliding_window.lengthen(log) log.extra = math.min(MOST_EXTRA_SLOTS, math.floor(log.extra) + 1.99) end

-- The total without the slots that are kept only for safety: what the provider should count now.
function sliding_window.used(log)
  local used, oldest = log.total, sliding_window.slot_at(log, now) - SLOTS
  for index, amount in ipairs(log.amounts) do
    if log.first + index - 1 >= oldest then break end
    used = used - amount
  end
  return used
end

-- The seconds until `amount` has expired, or nil if the log holds less.
function sliding_window.seconds_to_free(log, amount)
  for index, taken in ipairs(log.amounts) do
    amount = amount - taken
    if amount <= 0 then return expiry(log, log.first + index - 1) - now end
  end
end

return sliding_window
