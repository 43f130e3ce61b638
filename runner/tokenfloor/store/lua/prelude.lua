-- Opens every script. `args` is its one JSON argument, and `now` is Redis's clock in seconds.
-- Scripts reply with JSON, in which an empty list comes out as {}.

-- Every script checks, so that a process which is still running when Redis is upgraded stops before its next write.
-- An older format is read as it stands. Only its number is raised, so that older releases refuse what is added to it.
local FORMAT_KEY, FORMAT_VERSION = 'tokenfloor:format_version', 2
local stored_format = redis.call('GET', FORMAT_KEY)
if not stored_format or (tonumber(stored_format) or FORMAT_VERSION) < FORMAT_VERSION then
  redis.call('SET', FORMAT_KEY, FORMAT_VERSION)
elseif tonumber(stored_format) ~= FORMAT_VERSION then
  return redis.error_reply(string.format('FORMAT Its data has format version %s, and this tokenfloor reads up to %d. '
    .. 'It is left as it is; upgrade tokenfloor to use it.', stored_format, FORMAT_VERSION))
end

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
