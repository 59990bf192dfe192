-- A session's atomic steps in Redis. ARGV[1] names the step; base.py states the rules.

local state, lease, ready, latest, receipts, receipt_order = unpack(KEYS)
local steps = {}

local function holds(epoch)
  return redis.call('HGET', lease, 'epoch') == epoch
end

local function number(key, field)
  return tonumber(redis.call('HGET', key, field) or 0)
end

-- The lease and the answers expire in the same millisecond.
local function expire_with_lease()
  local deadline = redis.call('HGET', lease, 'until')
  for _, key in ipairs({ ready, latest, lease }) do
    redis.call('PEXPIREAT', key, deadline)
  end
end

local function extend(milliseconds)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('HSET', lease, 'until', string.format('%d', now + milliseconds))
  expire_with_lease()
end

function steps.acquire(owner, milliseconds, generation)
  local holder = redis.call('HGET', lease, 'owner')
  if holder and holder ~= owner then return 0 end
  local epoch = string.format('%d', math.max(number(state, 'epoch'), tonumber(generation)) + 1)
  redis.call('HSET', state, 'epoch', epoch)
  redis.call('DEL', ready, latest)
  redis.call('HSET', lease, 'owner', owner, 'epoch', epoch)
  extend(milliseconds)
  return tonumber(epoch)
end

function steps.renew(epoch, milliseconds)
  if not holds(epoch) then return 0 end
  extend(milliseconds)
  return 1
end

function steps.release(epoch)
  if holds(epoch) then redis.call('DEL', lease, ready, latest) end
  return 0
end

-- The invalidation rule: the mutation and the clearing of the ready answers are one step.
function steps.commit(epoch, version, exists, checkpoint, keep_latest, key, reply, receipts_kept)
  local before = number(state, 'version')
  if not holds(epoch) or tonumber(version) < before then return 0 end
  redis.call('HSET', state, 'version', version, 'exists', exists, 'checkpoint', checkpoint)
  if tonumber(version) > before then redis.call('DEL', ready) end
  if keep_latest == '0' then
    redis.call('DEL', latest)
    redis.call('HSET', lease, 'oldest_publishable', version)
  end
  if key ~= '' and redis.call('HSETNX', receipts, key, reply) == 1 then
    if redis.call('RPUSH', receipt_order, key) > tonumber(receipts_kept) then
      redis.call('HDEL', receipts, redis.call('LPOP', receipt_order))
    end
  end
  return 1
end

-- A compare-and-set on (epoch, version). The arguments after `complete` are fields and their answers.
function steps.publish(epoch, version, channel, header_field, complete, ...)
  if not holds(epoch) or tonumber(version) < number(lease, 'oldest_publishable') then return 0 end
  local current = tonumber(version) == number(state, 'version')
  local answers = { ... }
  for index = 1, #answers, 2 do
    local field, answer = answers[index], answers[index + 1]
    redis.call('HSET', latest, field, answer)
    if current then redis.call('HSET', ready, field, answer) end
    if field == header_field then redis.call('PUBLISH', channel, answer) end
  end
  if complete == '1' then redis.call('HSET', latest, 'ready_version', version) end
  expire_with_lease()
  return current and 2 or 1
end

function steps.remember(epoch, version, field, answer)
  if holds(epoch) and tonumber(version) == number(state, 'version') then
    redis.call('HSET', ready, field, answer)
    expire_with_lease()
  end
  return 0
end

function steps.report_usage(epoch, usage)
  if holds(epoch) then
    redis.call('HSET', latest, 'usage', usage)
    expire_with_lease()
  end
  return 0
end

function steps.snapshot()
  return { number(state, 'version'), redis.call('HGET', state, 'checkpoint'), redis.call('HGETALL', latest) }
end

return steps[ARGV[1]](unpack(ARGV, 2))
