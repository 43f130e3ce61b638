-- What many scripts do to a run. `keys` are the run's Redis keys (RunKeys.for_scripts in keys.py).
local runs = {}

-- Whether the caller still has this conversation. Its epoch rises whenever it is taken from a job.
function runs.is_current(keys, conversation, epoch)
  return tonumber(redis.call('HGET', keys.epochs, conversation)) == epoch
end

-- Whether the run has been deleted. A frozen worker that wakes may still have a reply to record for it.
function runs.is_deleted(keys)
  return redis.call('EXISTS', keys.deleted) == 1
end

-- Adds to the run's totals. `amounts` are strings, by name, so that whole picodollars are not rounded on the way.
function runs.add_to_totals(keys, amounts)
  for name, amount in pairs(amounts) do
    redis.call('HINCRBY', keys.totals, name, amount)
  end
end

return runs
