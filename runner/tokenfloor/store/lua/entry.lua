-- Ends an attempt: its ledger row and the journal's copy of its reply, in one step.
-- A stale epoch still gets its row, since the provider billed it, but cannot journal.
-- entry: conversation, epoch, attempt, row, totals, counts, cost (picodollars, if known), and for a reply, field and reply
local function record(keys, entry)
  if redis.call('SADD', keys.attempts, entry.attempt) == 1 then
    redis.call('RPUSH', keys.ledger, entry.row)
    redis.call('HDEL', keys.unanswered, entry.attempt)
    add_to_totals(keys, entry.totals)
    settle_stake(keys, entry.attempt, entry.cost)
    count(entry.counts)
  end
  if entry.field and is_current(keys, entry.conversation, entry.epoch) then
    redis.call('HSET', keys.conversation .. entry.conversation, entry.field, entry.reply, 'stalls', 0)
  end
end
