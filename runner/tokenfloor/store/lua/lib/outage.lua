-- A grace period after a Redis outage, so that living workers can renew their leases before any is taken as expired.
-- Redis cannot know that it was unreachable. It sees only that nobody called for a while. Times are in seconds.
local now = require('store.now')

local outage = {}

local GRACE_PERIODS_PER_LEASE = 3  -- a worker renews more often than this, so it has a turn within the grace period

-- Returns since when calls have come without a long silence, given the last call's time and the last such answer.
function outage.awake_since(called_at, awake_since, lease_seconds)
  return now - called_at > lease_seconds / GRACE_PERIODS_PER_LEASE and now or awake_since
end

function outage.grace_is_over(awake_since, lease_seconds)
  return now - awake_since > lease_seconds / GRACE_PERIODS_PER_LEASE
end

return outage
