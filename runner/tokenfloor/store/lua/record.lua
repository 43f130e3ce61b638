-- Ends an attempt: its ledger row and the journal's copy of its reply, in one step.
-- A stale epoch still gets its row, since the provider billed it, but cannot journal.
-- args: keys, conversation, epoch, attempt, row, totals, cost (picodollars, if known), counts, and for a reply, field and reply
local keys = args.keys
if redis.call('SADD', keys.attempts, args.attempt) == 1 then
  redis.call('RPUSH', keys.ledger, args.row)
  redis.call('HDEL', keys.unanswered, args.attempt)
  add_to_totals(keys, args.totals)
  settle_stake(keys, args.attempt, args.cost)
  count(args.counts)
end
if args.field and is_current(keys, args.conversation, args.epoch) then
  redis.call('HSET', keys.conversation .. args.conversation, args.field, args.reply, 'stalls', 0)
end
