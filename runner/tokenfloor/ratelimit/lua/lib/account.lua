-- An account: all the rate limiter's state for one organisation at one provider, kept as one document.
-- A command loads it, changes it and saves it. Until a reply names the organisation, its id is the key's credential.
--
-- An account has
--   pools              by name, {name, meters, in_flight, granted_at}, and the fields of circuit_breaker.lua.
--                      A pool is a set of meters that some models share. A call takes from several pools, all or none.
--                      What has been found out about the provider stays with the pool from run to run:
--                      shape (reset_header.lua, refusal.lua), request_slice (refusal.lua) and rule (charging_rule.lua).
--   models             which pool each model's calls go to (pool_discovery.lua)
--   tickets, served, clocks    who is waiting, and whose turn it is (fair_queue.lua)
--   asked_at, awake_since      when Redis last heard from a worker (lease.lua)
--
-- A route is what the config says of one model on one key. route.py builds it.
--   credential         a hash of the endpoint and the secret;  borrowed: it is another key's, by `shares`
--   model              the provider's name for it;  own_pool: the config gives it limits of its own
--   pools              [{name, section, stated: {meter name: {dimension, limit, period, burst, shape}}}], where
--                      `section` is the place in the config. The first is the provider's, which headers describe.
--                      The rest are caps from the config.
--   burst              the seconds of refill that the provider's bucket holds, or the length of its window
--   headroom           the share of a meter to leave for other traffic
--   shape              of the vendor's meters;  window: the shape that the config states, or false
--   request_slice      the share of a window over which it checks requests, or false
--   main_dimension     the dimension by which shares and rates are measured
--   loose              the dimensions in which a reservation may be far above the charge
--
-- args of every command that uses this file: account_prefix, credential_prefix, wake_channel
local args = require('store.args')
local now = require('store.now')
local meters = require('meter')

local accounts = {}

accounts.TTL_SECONDS = 86400  -- the longest period of any limit
local MEMORY_SECONDS = 30 * 86400  -- a key seldom changes its organisation, or a provider its rules
local UNSTATED_SECONDS = 60  -- a limit that no worker has stated for this long has left the config

-- The Redis key of an account, or with a suffix, of something kept beside it.
function accounts.key(id, suffix) return args.account_prefix .. id .. (suffix or '') end

-- The id of the account that a credential belongs to.
function accounts.id_of(credential)
  return redis.call('GET', args.credential_prefix .. credential) or credential
end

-- Records that a credential belongs to an account.
function accounts.assign(credential, id)
  redis.call('SET', args.credential_prefix .. credential, id, 'EX', MEMORY_SECONDS)
end

-- Accounts and leases are read and written on every call, so they are MessagePack, which takes half the CPU of JSON.
-- Format 1 stored them as JSON.
function accounts.decode(stored)
  return stored:sub(1, 1) == '{' and cjson.decode(stored) or cmsgpack.unpack(stored)
end

-- Reads an account, or starts an empty one. Its meters are refilled up to now.
function accounts.load(id)
  local stored = redis.call('GET', accounts.key(id))
  local account = stored and accounts.decode(stored)
    or {pools = {}, models = {}, tickets = {}, served = {}, clocks = {}}
  account.id = id
  for _, pool in pairs(account.pools) do
    for _, meter in pairs(pool.meters) do meters.refill(meter) end
  end
  return account
end

function accounts.save(account)
  redis.call('SET', accounts.key(account.id), cmsgpack.pack(account), 'EX', MEMORY_SECONDS)
end

-- Tells every worker that waits on this account to ask again now.
function accounts.wake(account) redis.call('PUBLISH', args.wake_channel, account.id) end

-- Returns the pool of this name, and makes it if it is new.
function accounts.pool(account, name)
  account.pools[name] = account.pools[name] or {name = name, meters = {}, in_flight = 0, strikes = 0}
  return account.pools[name]
end

-- The name of a pool for this route's model alone.
function accounts.own_pool_name(route) return 'model:' .. route.model end

-- Puts a model that is new to the account in a pool, and returns its record.
function accounts.add_model(account, route, pool_name)
  account.models[route.model] = {pool = pool_name, left = {}, agreed = 0, odd = 0}
  return account.models[route.model]
end

-- Gives a pool the limits that the config states. A limit that the provider has given is not overwritten.
function accounts.apply_config(pool, stated)
  for name, figures in pairs(stated) do
    local meter = pool.meters[name] or meters.new(figures)
    pool.meters[name] = meter
    if meter.source ~= 'provider' then meter.source, meter.limit = 'config', figures.limit end
    meter.stated_at = now
    if not (name == 'requests' and pool.request_slice) then meter.burst = figures.burst end
    meter.level = math.min(meter.level, meters.capacity(meter))
    if meter.shape == 'slots' then meters.refill(meter) end
  end
  for name, meter in pairs(pool.meters) do
    if meter.source == 'config' and now - meter.stated_at > UNSTATED_SECONDS and meter.unsettled == 0 then
      pool.meters[name] = nil
    end
  end
end

-- Gives the meters of the provider's pool the shape that the config states, or that has been found.
function accounts.apply_findings(pool, route)
  local shape, slice = route.window or pool.shape, pool.request_slice or route.request_slice
  for _, meter in pairs(pool.meters) do
    if meter.shape == 'slots' then
      meter.unsettled = pool.in_flight  -- calls that went before the limit was found hold places too
      meters.refill(meter)
    elseif meter.source ~= 'feel' and not meters.is_daily(meter) then
      local sliced = slice and meter.dimension == 'requests'
      if sliced then meter.burst = route.burst * slice end
      local wanted = sliced and 'bucket' or shape
      if wanted and wanted ~= meter.shape then meters.reshape(meter, wanted) end
      meter.level = math.min(meter.level, meters.capacity(meter))
    end
  end
end

-- Returns the pools that a call on this route takes from, with the config applied. The provider's is first.
function accounts.pools_of(account, route)
  local pools = {}
  for index, entry in ipairs(route.pools) do
    local discovered = index == 1 and not route.own_pool and account.models[route.model]
    pools[index] = accounts.pool(account, discovered and discovered.pool or entry.name)
    accounts.apply_config(pools[index], entry.stated)
  end
  accounts.apply_findings(pools[1], route)
  return pools
end

return accounts
