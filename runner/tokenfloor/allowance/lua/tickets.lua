-- The order of waiters: by priority, then by what their run has been served, then as the run ranks them.
local SILENT_SECONDS = 3

local function drop_silent(account)
  for desk, ticket in pairs(account.tickets) do
    if now - ticket.seen > SILENT_SECONDS then account.tickets[desk] = nil end
  end
  for run, entry in pairs(account.served) do
    if now - entry.seen > 60 then account.served[run] = nil end
  end
end

-- A newcomer starts level with the runs of its priority: it gets an even share, not a debt to collect.
local function join(account, run, priority)
  local entry = account.served[run] or {amount = 0}
  entry.amount, entry.seen = math.max(entry.amount, account.clocks[priority] or 0), now
  account.served[run] = entry
end

local function count_served(account, run, priority, amount)
  local least = account.served[run].amount
  for _, ticket in pairs(account.tickets) do
    if ticket.priority == priority then least = math.min(least, account.served[ticket.run].amount) end
  end
  account.clocks[priority] = math.max(account.clocks[priority] or 0, least)
  account.served[run].amount = account.served[run].amount + amount
end

-- cjson keeps 14 digits. Were a ticket's place to change on being stored, two could each wait for the other.
local function storable(place) return math.floor(place * 1e4) end

local function precedes(account, a, b)
  if a.priority ~= b.priority then return tonumber(a.priority) > tonumber(b.priority) end
  local served_a, served_b = account.served[a.run].amount, account.served[b.run].amount
  if served_a ~= served_b then return served_a < served_b end
  if a.rank ~= b.rank then return a.rank < b.rank end
  return a.arrived < b.arrived
end

-- What the tickets ahead will take from a pool. A ticket is granted only out of what they leave.
local function ahead_in(account, pool, ticket)
  local sums = {requests = 0, tokens = 0, input_tokens = 0, output_tokens = 0, in_flight = 0}
  for _, other in pairs(account.tickets) do
    if other.pools[pool.name] and precedes(account, other, ticket) then
      for dimension, amount in pairs(other.amounts) do sums[dimension] = sums[dimension] + amount end
    end
  end
  return sums
end
