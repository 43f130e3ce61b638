-- Opens every script. `args` is its one JSON argument, and `now` is Redis's clock in seconds.
-- Scripts reply with JSON, in which an empty list comes out as {}.
local args = cjson.decode(ARGV[1])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- Whether the caller's epoch of this conversation is still the current one.
local function is_current(keys, conversation, epoch)
  return tonumber(redis.call('HGET', keys.epochs, conversation)) == epoch
end

-- `amounts` are strings, so that whole picodollars are not rounded on the way.
local function add_to_totals(keys, amounts)
  for name, amount in pairs(amounts) do
    redis.call('HINCRBY', keys.totals, name, amount)
  end
end
