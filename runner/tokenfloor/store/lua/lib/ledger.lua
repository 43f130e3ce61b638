-- Records an attempt that has ended: its ledger row and the journal's copy of its reply, in one step.
local counters = require('store.counters')
local runs = require('store.run')
local spend = require('store.spend')

local ledger = {}

-- It is safe to repeat. A job that has lost its conversation still gets its row, since the provider billed the call,
-- but cannot write to the journal.
-- entry:
--   conversation, epoch, attempt     whose call it was
--   row                              the ledger row, as JSON
--   totals, counts                   what it adds to the run's totals, and to counters.lua
--   cost?, guessed?                  in picodollars, and whether that rests on a guess at the usage
--   field?, reply?                   the journal's field, and the reply to keep there
function ledger.record(keys, entry)
  if runs.is_deleted(keys) then return end  -- the month keeps the call's worst cost
  if redis.call('SADD', keys.attempts, entry.attempt) == 1 then
    redis.call('RPUSH', keys.ledger, entry.row)
    redis.call('HDEL', keys.unanswered, entry.attempt)
    runs.add_to_totals(keys, entry.totals)
    spend.settle(keys, entry.attempt, entry.cost, entry.guessed)
    counters.add(entry.counts)
  end
  if entry.field and runs.is_current(keys, entry.conversation, entry.epoch) then
    redis.call('HSET', keys.conversation .. entry.conversation, entry.field, entry.reply, 'stalls', 0)
  end
end

return ledger
