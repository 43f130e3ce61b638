-- The order of waiting calls across all workers: by priority, then the run that has had least, then rank and arrival.
--
-- Each worker keeps its own queue for a run and a route (wait_queue.py), and posts only the first call that must wait.
--   account.tickets    by queue id, {run, priority, rank, arrived, amounts, pools, seen, wakeable}
--   account.served     by run id, {amount, seen}: what the run has been granted, in the route's main dimension
--   account.clocks     by priority, the `amount` of the run that has had least: fair queueing's virtual time
local now = require('store.now')

local fair_queue = {}

fair_queue.TICKET_SECONDS = 3  -- a ticket that is not posted again in this time is a dead worker's
local RUN_SECONDS = 60  -- a run that has not asked for this long joins again as a newcomer

-- A ticket's place is in whole numbers. If storing changed it, two tickets could wait for each other.
local PLACE_SCALE = 1e4

function fair_queue.drop_expired(account)
  for queue_id, ticket in pairs(account.tickets) do
    if now - ticket.seen > fair_queue.TICKET_SECONDS then account.tickets[queue_id] = nil end
  end
  for run, entry in pairs(account.served) do
    if now - entry.seen > RUN_SECONDS then account.served[run] = nil end
  end
end

-- Marks a run as active. A newcomer starts level with the runs of its priority, so it gets an even share from now on.
function fair_queue.join(account, run, priority)
  local entry = account.served[run] or {amount = 0}
  entry.amount, entry.seen = math.max(entry.amount, account.clocks[priority] or 0), now
  account.served[run] = entry
end

-- Makes the ticket of a waiter that needs these pools.
function fair_queue.ticket(run, priority, waiter, pools)
  local names = {}
  for _, pool in ipairs(pools) do names[pool.name] = true end
  return {run = run, priority = priority, amounts = waiter.amounts, pools = names, seen = now,
    rank = math.floor(waiter.rank * PLACE_SCALE), arrived = math.floor(waiter.arrived * PLACE_SCALE)}
end

-- Adds a grant to what its run has had.
function fair_queue.count_served(account, run, priority, amount)
  local least = account.served[run].amount
  for _, ticket in pairs(account.tickets) do
    if ticket.priority == priority then least = math.min(least, account.served[ticket.run].amount) end
  end
  account.clocks[priority] = math.max(account.clocks[priority] or 0, least)
  account.served[run].amount = account.served[run].amount + amount
end

local function precedes(account, a, b)
  if a.priority ~= b.priority then return tonumber(a.priority) > tonumber(b.priority) end
  local served_a, served_b = account.served[a.run].amount, account.served[b.run].amount
  if served_a ~= served_b then return served_a < served_b end
  if a.rank ~= b.rank then return a.rank < b.rank end
  return a.arrived < b.arrived
end

-- What the tickets ahead of this one will take from a pool, by dimension.
-- A call is granted only out of what they leave, so a large call is never starved.
function fair_queue.amounts_ahead(account, pool, ticket)
  local sums = {requests = 0, tokens = 0, input_tokens = 0, output_tokens = 0, in_flight = 0}
  for _, other in pairs(account.tickets) do
    if other.pools[pool.name] and precedes(account, other, ticket) then
      for dimension, amount in pairs(other.amounts) do sums[dimension] = sums[dimension] + amount end
    end
  end
  return sums
end

function fair_queue.is_behind_another_run(account, pool, ticket)
  for _, other in pairs(account.tickets) do
    if other.run ~= ticket.run and other.pools[pool.name] and precedes(account, other, ticket) then return true end
  end
  return false
end

-- Whether any ticket waits for another call to end, and not just for time to pass.
function fair_queue.any_wakeable(account)
  for _, ticket in pairs(account.tickets) do
    if ticket.wakeable then return true end
  end
  return false
end

return fair_queue
