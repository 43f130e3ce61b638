-- Lets one call write a long prompt prefix to the provider's cache before the others that share it are sent.
--
-- Each prefix has a key beside the account. It is absent (cold), "warming" (a call is in flight) or "warm".
-- `prefix` is a hash of the prefix. For a call with none it is false or nil, and these functions do nothing.
local accounts = require('account')

local prefixes = {}

local WARMING_SECONDS = 10  -- the longest that others wait for a slow call that went first
local WARM_SECONDS = 240  -- a little under five minutes, the shortest life of a provider's cache

local function key(account_id, prefix) return accounts.key(account_id, ':prefix:' .. prefix) end

function prefixes.is_warming(account_id, prefix)
  return prefix and redis.call('GET', key(account_id, prefix)) == 'warming'
end

-- Marks a cold prefix as warming.
function prefixes.start_warming(account_id, prefix)
  if prefix then redis.call('SET', key(account_id, prefix), 'warming', 'NX', 'EX', WARMING_SECONDS) end
end

-- Lets the next call go, however this one ended.
function prefixes.stop_warming(account_id, prefix)
  if prefixes.is_warming(account_id, prefix) then redis.call('DEL', key(account_id, prefix)) end
end

function prefixes.mark_warm(account_id, prefix)
  if prefix then redis.call('SET', key(account_id, prefix), 'warm', 'EX', WARM_SECONDS) end
end

return prefixes
