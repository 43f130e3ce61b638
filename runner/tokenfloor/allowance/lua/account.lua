-- An account is one JSON document, under the id that a credential leads to.
--   pools: by name, {meters, in_flight, ramp, paused_until, ...}; a call draws on several, all or none
--   models: which pool each model's calls go to, as far as the headers have shown
--   tickets: the first waiter of each desk;  served: what each run has had
-- args.route says what the config knows: credential, model, headroom, burst, windows, request_slice,
-- pools [{name, stated: {meter name: {dimension, limit, period, burst, shape}}}], of which the first is the provider's.
local DAY = 86400

local function account_key(id, part) return args.account_prefix .. id .. (part or '') end

local function account_of(credential)
  return redis.call('GET', args.credential_prefix .. credential) or credential
end

local function load_account(id)
  local stored = redis.call('GET', account_key(id))
  local account = stored and cjson.decode(stored) or {pools = {}, models = {}, tickets = {}, served = {}, clocks = {}}
  account.id = id
  for _, pool in pairs(account.pools) do
    for _, meter in pairs(pool.meters) do refill(meter) end
  end
  return account
end

local function save_account(account)
  redis.call('SET', account_key(account.id), cjson.encode(account), 'EX', DAY)
end

local function pool_named(account, name)
  account.pools[name] = account.pools[name] or {name = name, meters = {}, in_flight = 0, strikes = 0}
  return account.pools[name]
end

-- The config's figures stand until the provider gives its own. One that no config states any more is dropped.
local function configure(pool, stated)
  for name, figures in pairs(stated) do
    local meter = pool.meters[name] or new_meter(figures)
    pool.meters[name] = meter
    if meter.source ~= 'provider' then meter.source, meter.limit = 'config', figures.limit end
    meter.burst, meter.stated_at = figures.burst, now
    refill(meter)
  end
  for name, meter in pairs(pool.meters) do
    if meter.source == 'config' and now - meter.stated_at > 60 and meter.unsettled == 0 then pool.meters[name] = nil end
  end
end

local function pools_of(account, route)
  local pools = {}
  for index, entry in ipairs(route.pools) do
    local name = entry.name
    if index == 1 and not route.own_pool and account.models[route.model] then name = account.models[route.model].pool end
    pools[index] = pool_named(account, name)
    configure(pools[index], entry.stated)
  end
  return pools
end

-- A project's or workspace's meter applies only to the credential that showed it.
local function applies(meter, route) return not meter.only or meter.only == route.credential end

local function draw(pools, route, amounts)
  local lease = {at = now, pools = {}}
  for index, pool in ipairs(pools) do
    local marks = {}
    for name, meter in pairs(pool.meters) do
      if applies(meter, route) then marks[name] = take(meter, amounts[meter.dimension]) end
    end
    pool.in_flight, pool.granted_at = pool.in_flight + 1, now
    lease.pools[index] = {name = pool.name, marks = marks}
  end
  return lease
end

-- Frees a lease's place. With no `charged` its tokens stay spent, since the provider may have had the call.
local function end_lease(account, lease, charged)
  for _, entry in ipairs(lease.pools) do
    local pool = pool_named(account, entry.name)
    pool.in_flight = math.max(0, pool.in_flight - 1)
    for name, mark in pairs(entry.marks) do
      local meter = pool.meters[name]
      if meter and math.abs(meter.born - mark.born) < 1e-3 then
        release(meter, mark, charged and charged[meter.dimension] or mark.amount)
        refill(meter)
      else
        entry.marks[name] = nil
      end
    end
  end
end

local function remove_lease(account_id, attempt)
  local stored = redis.call('HGET', account_key(account_id, ':leases'), attempt)
  redis.call('HDEL', account_key(account_id, ':leases'), attempt)
  redis.call('ZREM', account_key(account_id, ':deadlines'), attempt)
  return stored and cjson.decode(stored)
end

local function wake(account_id) redis.call('PUBLISH', args.wake_channel, account_id) end
