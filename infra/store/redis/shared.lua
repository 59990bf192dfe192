-- Atomic steps on the keys that belong to no one session. ARGV[1] names the step.

local key = KEYS[1]
local steps = {}

-- Redis's clock, because those of workers and gateways may differ.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function steps.swap(expected, value)
  if (redis.call('GET', key) or '') ~= expected then return 0 end
  redis.call('DEL', key) -- see full.lua
  redis.call('SET', key, value)
  return 1
end

function steps.put_rows(...)
  even_if_full(key)
  return redis.call('HSET', key, ...)
end

function steps.swap_row(field, present, expected, value, max_rows, always)
  local found = redis.call('HGET', key, field)
  if found ~= (present == '1' and expected) then return 0 end
  if not found and max_rows ~= '' and redis.call('HLEN', key) >= tonumber(max_rows) then return 0 end
  if found or always == '1' then even_if_full(key) end
  redis.call('HSET', key, field, value)
  return 1
end

function steps.delete_row(field, expected)
  if redis.call('HGET', key, field) ~= expected then return 0 end
  return redis.call('HDEL', key, field)
end

function steps.add_within(member, limit)
  if redis.call('SISMEMBER', key, member) == 1 then return 1 end
  if redis.call('SCARD', key) >= tonumber(limit) then return 0 end
  redis.call('SREM', key, member) -- see full.lua
  return redis.call('SADD', key, member)
end

function steps.raise(value)
  if tonumber(value) > (tonumber(redis.call('GET', key) or 0) or 0) then
    redis.call('DEL', key) -- see full.lua
    redis.call('SET', key, value)
  end
  return 0
end

-- Lists a member as the newest, and gives a few of those that are older than the newest `kept`.
function steps.enqueue(member, kept)
  local newest = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZREM', key, member) -- see full.lua
  redis.call('ZADD', key, newest + 1, member)
  local over = math.min(redis.call('ZCARD', key) - kept, 8)
  return over > 0 and redis.call('ZRANGE', key, 0, over - 1) or {}
end

-- With the time part of the id fixed at 0, Redis counts 1, 2, 3 in the other. The events come one to a line.
function steps.append_events(kept, events)
  redis.call('XTRIM', key, 'MAXLEN', '~', kept) -- see full.lua
  local start = 1
  while start <= #events do
    local stop = string.find(events, '\n', start, true) or #events + 1
    redis.call('XADD', key, 'MAXLEN', '~', kept, '0-*', 'event', string.sub(events, start, stop - 1))
    start = stop + 1
  end
  return 0
end

function steps.announce(address, milliseconds, worker)
  even_if_full(key)
  return redis.call('HSET', key, address, string.format('%d %s', now() + milliseconds, worker))
end

function steps.workers()
  local entries, alive = redis.call('HGETALL', key), {}
  for index = 1, #entries, 2 do
    local deadline, worker = string.match(entries[index + 1], '^(%d+) (.*)$')
    if deadline and tonumber(deadline) > now() then
      table.insert(alive, worker)
    else
      redis.call('HDEL', key, entries[index])
    end
  end
  return alive
end

return steps[ARGV[1]](unpack(ARGV, 2))
