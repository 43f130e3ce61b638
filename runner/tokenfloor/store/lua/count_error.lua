-- Counts an error, and says how many of its cause have come in a row. Starting the run again begins a new row.
-- args: keys, cause, successes (the totals whose growth ends a row)
-- reply: the count
local args = require('store.args')

local row = redis.call('HGET', args.keys.run, 'opened_at') or ''
for _, name in ipairs(args.successes) do
  row = row .. ':' .. (redis.call('HGET', args.keys.totals, name) or 0)
end
local count_field, row_field = 'errors:' .. args.cause, 'errors_since:' .. args.cause
if redis.call('HGET', args.keys.run, row_field) ~= row then
  redis.call('HSET', args.keys.run, row_field, row, count_field, 0)
end
return tostring(redis.call('HINCRBY', args.keys.run, count_field, 1))
