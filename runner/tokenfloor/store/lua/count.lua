-- Adds a ledger row to the counters of all runs. A field is "source\nname"; a bare source marks one that is known.
-- counts: key, source (JSON of key and model), most_sources, sums (amounts as strings, by name)
local function count(counts)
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
