-- The counters of all runs, for metrics. They are one hash, in which a source is a key and a model, as JSON.
--   SOURCE\nNAME    a sum
--   SOURCE          marks a source that has counters of its own
--   sources         counts the sources, so that their number can be capped
local counters = {}

-- Adds a ledger row. `counts` is {key, source, most_sources, sums (amounts as strings, by name)}, from counters.py.
function counters.add(counts)
  local source = counts.source
  if redis.call('HEXISTS', counts.key, source) == 0 then
    if redis.call('HINCRBY', counts.key, 'sources', 1) <= counts.most_sources then
      redis.call('HSET', counts.key, source, 1)
    else
      source = '["other", "other"]'
    end
  end
  for name, amount in pairs(counts.sums) do
    redis.call('HINCRBYFLOAT', counts.key, source .. '\n' .. name, amount)
  end
end

return counters
