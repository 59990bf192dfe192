-- One step for each of many sessions on one server. A call for each would cost a worker most of a core.
-- ARGV[1] names the step, and ARGV[2] lists, in JSON, the start of each session's keys.
-- A session gives false if its step fails here, as it does when its slot has moved. It is then asked alone.

local steps = {}
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local epochs = ARGV[1] == 'renew' and cjson.decode(ARGV[4])

-- As `steps.renew` in session.lua. The lease goes first, so that no answer can outlast it.
-- Its first write adds nothing, for the reason in full.lua.
function steps.renew(stem, index)
  local lease, deadline = stem .. 'lease', string.format('%d', now + ARGV[3])
  if redis.call('HGET', lease, 'epoch') ~= epochs[index] then return 0 end
  redis.call('PEXPIREAT', lease, deadline)
  redis.call('HSET', lease, 'until', deadline)
  redis.call('PEXPIREAT', stem .. 'ready', deadline)
  redis.call('PEXPIREAT', stem .. 'latest', deadline)
  return 1
end

-- As `steps.status` in session.lua.
function steps.status(stem)
  local holder = redis.call('HGET', stem .. 'lease', 'owner')
  local exists = redis.call('HGET', stem .. 'state', 'exists')
  return ((exists and exists ~= '0') and 1 or 0) + (holder and (holder == ARGV[3] and 2 or 4) or 0)
end

local wanted = ARGV[1] == 'extract' and cjson.decode(ARGV[3])
function steps.extract(stem)
  return extract(stem .. 'state', stem .. 'ready', stem .. 'latest', wanted)
end

local replies = {}
for index, stem in ipairs(cjson.decode(ARGV[2])) do
  local worked, reply = pcall(steps[ARGV[1]], stem, index)
  replies[index] = worked and reply
end
return replies
