-- Ends a lease: corrects the meters to what was charged, learns from the headers, and pauses on trouble.
-- args: route, keys (the run's), account (that granted it), attempt, caller, key_name, model_name, prefix,
--   result (answered, refused, faulted, rejected or unsent), reserved, charged (absent when unknown),
--   readings, organisation, shown_account, lag (grant to send), seconds (send to reply), retry_after, reason,
--   spared (tokens that were read from a cache, and not charged for that reason), entry (its ledger row and reply)
-- reply: {outage, first_refusal, ever_answered, troubled_seconds}
local call, route = args, args.route
local PREFIX_SECONDS = 240  -- a little under the shortest cache life

if args.entry then record(args.keys, args.entry) end
if args.result == 'unsent' then
  redis.call('HDEL', args.keys.unanswered, args.attempt)
  settle_stake(args.keys, args.attempt, 0)
elseif args.result == 'rejected' then
  settle_stake(args.keys, args.attempt)  -- if it was dropped without a row, a cap must not wait for its answer
end
local lease = remove_lease(args.account, args.attempt)
if not lease then return '{}' end
local account = load_account(args.account)
end_lease(account, lease, args.charged)

local function anyone_wakeable()
  for _, ticket in pairs(account.tickets) do
    if ticket.wakeable then return true end
  end
  return false
end

if args.prefix then
  local prefix = account_key(account.id, ':prefix:' .. args.prefix)
  if redis.call('GET', prefix) == 'warming' then redis.call('DEL', prefix) end
end

-- The headers name the organisation, and the buckets are the organisation's.
-- A key that `shares` another's goes where that one has been found to be.
local shown = (not route.borrowed or account.id == route.credential) and args.shown_account
local moved = shown and shown ~= account.id
if shown then redis.call('SET', args.credential_prefix .. route.credential, shown, 'EX', 30 * DAY) end
if moved then
  account.tickets = {}
  save_account(account)
  wake(account.id)
  account = load_account(shown)
  lease = draw(pools_of(account, route), route, args.charged or args.reserved)
  end_lease(account, lease)
  for _, entry in ipairs(lease.pools) do entry.marks = {} end
end
if shown then account.organisation = args.organisation end

local pool, marks = pool_named(account, lease.pools[1].name), lease.pools[1].marks
local main = pool.meters[route.main_dimension]
local level_before = main and main.level - ((marks[route.main_dimension] or {}).refund or 0)
-- Headers that reach us late, after a stall or an outage, no longer describe the present.
if not moved and now - lease.at - args.lag - args.seconds > 2 then call.readings = {} end
local described = pool_described(account, pool, marks, call)
local credits = described and sync(described, described == pool and marks or {}, call) or {}

local reply, paused_seconds = {}, 0
if args.result == 'answered' then
  recover(pool, lease)
  count_accepted(pool, route, args.charged)
  if args.prefix then redis.call('SET', account_key(account.id, ':prefix:' .. args.prefix), 'warm', 'EX', PREFIX_SECONDS) end
elseif args.result == 'refused' then
  local fresh
  fresh, paused_seconds = pause(pool, lease, call)
  reply.first_refusal = fresh and pool.strikes == 1
  if fresh and not align_to_refusal(pool, marks, call) and not headers_explain(call, args.reserved) then
    slow_down(pool, route)
  end
elseif args.result == 'faulted' and is_outage(pool, call) then
  reply.outage, paused_seconds = true, select(2, pause(pool, lease, call))
end
reply.ever_answered = pool.heard_at ~= nil
reply.troubled_seconds = now - (pool.troubled_since or now)
if paused_seconds > 0 then add_to_totals(args.keys, {paused_ms = string.format('%d', paused_seconds * 1000)}) end

-- The run's floor is what it was charged on each meter, over that meter's rate.
if args.result ~= 'refused' and args.result ~= 'unsent' then
  local charged = args.charged or args.reserved
  for index, drawn in ipairs(pools_of(account, route)) do
    for name, meter in pairs(drawn.meters) do
      if applies(meter, route) then
        local field = table.concat({args.key_name, args.model_name, account.id, index, name}, '\n')
        local stated = route.pools[index].stated[name]
        local amount = meter.shape == 'slots' and args.seconds or charged[meter.dimension]
        redis.call('HINCRBYFLOAT', args.keys.draws, field, amount - (index == 1 and credits[name] or 0))
        if args.spared and (meter.dimension == 'input_tokens' or meter.dimension == 'tokens') then
          redis.call('HINCRBYFLOAT', args.keys.draws, '~' .. field, args.spared)
        end
        redis.call('HSET', args.keys.draws, '?' .. field, cjson.encode({pool = drawn.name, at = now,
          dimension = meter.dimension, limit = meter.base or meter.limit, period = meter.period,
          burst = usable_seconds(meter),
          source = meter.source, stated = stated and stated.limit, others = (meter.others_until or 0) > now}))
      end
    end
  end
end

local gained = main and main.level - level_before > 0.05 * rate(main)
if next(account.tickets) and (gained or anyone_wakeable()) then wake(account.id) end
save_account(account)
return cjson.encode(reply)
