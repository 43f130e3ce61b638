-- Ends a call. It writes the ledger row, corrects the meters to what was charged and by the rate limit headers,
-- and pauses all workers after a 429 or an outage. It is safe to repeat. Times are in seconds.
--
-- args, which the files in lib/ know as `call`:
--   route                  see lib/account.lua
--   keys                   the run's Redis keys
--   account, attempt       the lease: the account that granted it, and its id
--   caller                 names the conversation
--   key_name, model_name   as in the config
--   result                 answered, refused (a 429), faulted (a 5xx or no answer), rejected (another error) or unsent
--   reserved, charged      amounts by dimension; `charged` is absent when it is not known
--   lag, seconds           from the grant to sending, and from sending to the reply
--   reason                 what to show as the cause of a pause
--   readings               what the headers say of each limit, a list of
--     dimension, period, limit?, remaining?
--     coarseness           how far `remaining` may be off by rounding
--     window_ends_in?, rounding    when a fixed window ends, and how far that may be off
--     reset?               the reset header, where it is exact
--     refills, holds?      the reset header shows a token bucket, and its size if that is unexpectedly small
--     for_key              it is a project's or workspace's limit
-- and where there is one:
--   tokens_by_rule         the charge in tokens under each rule that the provider might have (lib/charging_rule.lua)
--   retry_after
--   refused_for            the dimension that a 429's text names
--   requested_tokens       the charge that it gives for the call; `tokens_by_rule` is then an estimate
--   organisation, shown_account    the organisation that the headers name, and its account id
--   prefix                 see lib/prefix_warming.lua
--   spared                 the tokens that were free because they came from a cache
--   entry                  the ledger row and the reply; see store/lua/lib/ledger.lua
-- reply: the fields of PoolHealth in ticket.py, or {} if the lease had ended.
local call = require('store.args')
local ledger = require('store.ledger')
local now = require('store.now')
local runs = require('store.run')
local spend = require('store.spend')
local accounts = require('account')
local adaptive_rate = require('adaptive_rate')
local breaker = require('circuit_breaker')
local charging_rule = require('charging_rule')
local concurrency = require('concurrency')
local discovery = require('pool_discovery')
local fair_queue = require('fair_queue')
local headers = require('headers')
local leases = require('lease')
local meters = require('meter')
local prefixes = require('prefix_warming')
local refusal = require('refusal')
local run_charges = require('run_charges')

local STALE_HEADER_SECONDS = 2  -- headers that took longer to reach Redis, in a stall or an outage, are out of date
local WAKE_GAIN_SECONDS = 0.05  -- a refund worth less refill than this is not worth waking every worker for

local route, keys = call.route, call.keys

local function record_attempt()
  if call.entry then ledger.record(keys, call.entry) end
  if call.result == 'unsent' then
    redis.call('HDEL', keys.unanswered, call.attempt)
    spend.settle(keys, call.attempt, 0)
  elseif call.result == 'rejected' then
    spend.settle(keys, call.attempt)  -- it may have no row, and a spend cap must not wait for its answer
  end
end

-- Charges the call to the organisation's account, which its key uses from now on. Returns that, and a lease on it.
local function move_to_account(old, id)
  old.tickets = {}
  accounts.save(old)
  accounts.wake(old)
  local account = accounts.load(id)
  local lease = leases.open(accounts.pools_of(account, route), route, call.charged or call.reserved)
  leases.close(account, lease)
  for _, entry in ipairs(lease.pools) do entry.marks = {} end  -- they are not from the time of the grant
  return account, lease
end

-- Tells the circuit breaker, and the limits that are found from 429s, how the call ended. Returns the reply.
local function record_result(pool, lease, marks, charged)
  local reply, is_new_pause, paused_seconds = {rule = pool.rule}, false, 0
  if call.result == 'answered' then
    breaker.record_success(pool, lease)
    adaptive_rate.count_accepted(pool, route, charged)
    concurrency.count_accepted(pool, lease)
  elseif call.result == 'refused' then
    is_new_pause, paused_seconds = refusal.record(pool, lease, marks, call)
    reply.began_pause, reply.first_refusal = is_new_pause, is_new_pause and pool.strikes == 1
  elseif call.result == 'faulted' and breaker.record_fault(pool, call.caller) then
    reply.outage, paused_seconds = true, select(2, breaker.pause(pool, lease, call))
  end
  if paused_seconds > 0 and not runs.is_deleted(keys) then
    runs.add_to_totals(keys, {paused_ms = string.format('%d', paused_seconds * 1000)})
  end
  reply.ever_answered = pool.heard_at ~= nil
  reply.troubled_seconds = now - (pool.troubled_since or now)
  return reply
end

-- 1. Record the attempt, even if its lease has expired, and end the lease.
record_attempt()
local lease = leases.remove(call.account, call.attempt)
if not lease then return '{}' end
local account = accounts.load(call.account)
local charged = charging_rule.charged(accounts.pool(account, lease.pools[1].name), call)
leases.close(account, lease, charged, call.lag)
prefixes.stop_warming(account, call.prefix)

-- 2. Rate limits belong to the organisation that the headers name. A key that `shares` another's limits follows
-- that key, once that key's organisation is known.
local shown_id = (not route.borrowed or account.id == route.credential) and call.shown_account
local moved = shown_id and shown_id ~= account.id
if shown_id then
  accounts.assign(route.credential, shown_id)
  if moved then account, lease = move_to_account(account, shown_id) end
  account.organisation = call.organisation
end

-- 3. Correct the meters by the headers.
local pool, marks = accounts.pool(account, lease.pools[1].name), lease.pools[1].marks
local main_meter, main_mark = pool.meters[route.main_dimension], marks[route.main_dimension]
local level_before = main_meter and main_meter.level - (main_mark and main_mark.refund or 0)
if not moved and now - lease.at - call.lag - call.seconds > STALE_HEADER_SECONDS then call.readings = {} end
local described = discovery.pool_for_headers(account, pool, marks, call)
charging_rule.count(pool, call, charged or call.reserved)
if described then headers.reconcile(described, described == pool and marks or {}, call) end

-- 4. Pause or recover, and count the call towards the run's floor.
local reply = record_result(pool, lease, marks, charged)
if call.result == 'answered' then prefixes.mark_warm(account, call.prefix) end
if call.result ~= 'refused' and call.result ~= 'unsent' and not runs.is_deleted(keys) then
  run_charges.add(account, call)
end

-- 5. Wake the waiters if one may now go sooner than it was told.
local gained = main_meter and main_meter.level - level_before > WAKE_GAIN_SECONDS * meters.rate(main_meter)
if next(account.tickets) and (gained or fair_queue.any_wakeable(account)) then accounts.wake(account) end
accounts.save(account)
return cjson.encode(reply)
