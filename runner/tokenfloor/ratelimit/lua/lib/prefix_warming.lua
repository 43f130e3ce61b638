-- Lets one call write a long prompt prefix to the provider's cache before the others that share it are sent.
-- Calls with another prefix, or none, do not wait for it (wait_queue.py).
--
-- Each prefix has a key beside the account. It is absent (cold), "warming" (a call is in flight) or "warm".
-- `prefix` is a hash of the prefix. For a call with none it is false or nil, and these functions do nothing.
local accounts = require('account')

local prefixes = {}

local WARMING_SECONDS = 10  -- the longest that others wait for a slow call that went first
local WARM_SECONDS = 240  -- a little under five minutes, the shortest life of a provider's cache

local function key(account, prefix) return accounts.key(account.id, ':prefix:' .. prefix) end

function prefixes.is_warming(account, prefix)
  return prefix and redis.call('GET', key(account, prefix)) == 'warming'
end

-- Marks a cold prefix as warming.
function prefixes.start_warming(account, prefix)
  if prefix then redis.call('SET', key(account, prefix), 'warming', 'NX', 'EX', WARMING_SECONDS) end
end

-- Lets the calls that share the prefix ask again, however this one ended.
function prefixes.stop_warming(account, prefix)
  if not prefixes.is_warming(account, prefix) then return end
  redis.call('DEL', key(account, prefix))
  accounts.wake(account)
end

function prefixes.mark_warm(account, prefix)
  if prefix then redis.call('SET', key(account, prefix), 'warm', 'EX', WARM_SECONDS) end
end

return prefixes
