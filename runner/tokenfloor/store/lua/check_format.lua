-- Checks the format version of what Redis holds. The loader puts this in front of every command, so that a process
-- which is still running when Redis is upgraded stops before its next write.
-- An older format is read as it stands. Only its number is raised, so that older releases refuse what is added to it.
--
-- args: none
-- reply: none, or an error that begins with FORMAT if the version is newer or unreadable
local FORMAT_KEY, FORMAT_VERSION = 'tokenfloor:format_version', 2
local stored_format = redis.call('GET', FORMAT_KEY)
if not stored_format or (tonumber(stored_format) or FORMAT_VERSION) < FORMAT_VERSION then
  redis.call('SET', FORMAT_KEY, FORMAT_VERSION)
elseif tonumber(stored_format) ~= FORMAT_VERSION then
  return redis.error_reply(string.format('FORMAT Its data has format version %s, and this tokenfloor reads up to %d. '
    .. 'It is left as it is; upgrade tokenfloor to use it.', stored_format, FORMAT_VERSION))
end
