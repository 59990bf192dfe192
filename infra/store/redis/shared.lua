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
  redis.call('SET', key, value)
  return 1
end

function steps.announce(address, milliseconds, worker)
  return redis.call('HSET', key, address, string.format('%d %s', now() + milliseconds, worker))
end

function steps.workers()
  local entries, alive = redis.call('HGETALL', key), {}
  for index = 1, #entries, 2 do
    local deadline, worker = string.match(entries[index + 1], '^(%d+) (.*)$')
    if tonumber(deadline) > now() then
      table.insert(alive, worker)
    else
      redis.call('HDEL', key, entries[index])
    end
  end
  return alive
end

return steps[ARGV[1]](unpack(ARGV, 2))
