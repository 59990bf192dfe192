-- A session's atomic steps in Redis. ARGV[1] names the step; base.py states the rules.

local state, lease, ready, latest, receipts, receipt_order, answer_log, alert_log, outbox = unpack(KEYS)
local logs = { answer = answer_log, alert = alert_log }
local steps = {}

local function holds(epoch)
  return redis.call('HGET', lease, 'epoch') == epoch
end

local function number(key, field)
  return tonumber(redis.call('HGET', key, field) or 0) or 0
end

-- Something else than a hash under the state's name counts as a session whose checkpoint is damaged.
local function overwritten()
  local kind = redis.call('TYPE', state).ok
  return kind ~= 'hash' and kind ~= 'none'
end

local function exists()
  return overwritten() or (redis.call('HGET', state, 'exists') or '0') ~= '0'
end

-- The lease and the answers expire in the same millisecond.
local function expire_with_lease()
  local deadline = redis.call('HGET', lease, 'until')
  for _, key in ipairs({ ready, latest, lease }) do
    redis.call('PEXPIREAT', key, deadline)
  end
end

local function extend(milliseconds)
  even_if_full(lease)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('HSET', lease, 'until', string.format('%d', now + milliseconds))
  expire_with_lease()
end

-- A key that something else has taken holds nothing that can be read, and must not fail the session's commits.
local function is(kind, key)
  return redis.call('TYPE', key).ok == kind
end

-- Stores a write set's parts, history and firings. A row's id is its number, so Redis refuses one that it has already.
local function write(writes)
  for name, text in pairs(writes.parts) do
    if text == cjson.null then redis.call('HDEL', state, name) else redis.call('HSET', state, name, text) end
  end
  local cap, oldest, milliseconds = unpack(writes.retention)
  for kind, added in pairs(writes.rows) do
    local log = logs[kind]
    if not is('stream', log) then redis.call('DEL', log) end
    for _, row in ipairs(added) do redis.pcall('XADD', log, row[1] .. '-0', 'r', row[2]) end
    redis.call('XTRIM', log, 'MAXLEN', cap)
    redis.call('XTRIM', log, 'MINID', oldest)
    redis.call('PEXPIRE', log, milliseconds)
  end
  if next(writes.outbox) and not is('hash', outbox) then redis.call('DEL', outbox) end
  for name, entry in pairs(writes.outbox) do redis.call('HSET', outbox, name, entry) end
end

-- Lists a write set's fields and their answers in turn.
local function answers_of(writes)
  local found = {}
  for _, answer in ipairs(writes.answers) do
    for _, field in ipairs(answer[2]) do
      found[#found + 1] = field
      found[#found + 1] = answer[1]
    end
  end
  return found
end

function steps.acquire(owner, milliseconds, generation)
  local holder = redis.call('HGET', lease, 'owner')
  if holder and holder ~= owner then return 0 end
  if exists() then even_if_full(lease) end
  if overwritten() then
    redis.call('DEL', state)
    redis.call('HSET', state, 'exists', 1)
  end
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

-- Gives 1 if this leaves a session that does not exist.
function steps.release(epoch)
  if not holds(epoch) then return 0 end
  redis.call('DEL', lease, ready, latest)
  return exists() and 0 or 1
end

-- Adds up 1 if the session exists, 2 if this owner holds it, and 4 if another does.
function steps.status(owner)
  local holder = redis.call('HGET', lease, 'owner')
  return (exists() and 1 or 0) + (holder and (holder == owner and 2 or 4) or 0)
end

-- Removes what is left of a deleted session, if `floor` covers it. If not, this gives the floor that would.
function steps.purge(floor)
  if exists() or redis.call('EXISTS', lease) == 1 then return 0 end
  local highest = math.max(number(state, 'version'), number(state, 'epoch'))
  if highest > tonumber(floor) then return highest end
  redis.call('DEL', state, receipts, receipt_order)
  return 0
end

-- The invalidation rule: the mutation and the clearing of the ready answers are one step.
-- Gives -1 if the parts that it does not bring have been lost.
function steps.commit(epoch, encoded, key, reply, receipts_kept)
  if not holds(epoch) then return 0 end
  local writes = cjson.decode(encoded)
  local version = writes.version
  if not writes.whole and (overwritten() or redis.call('HEXISTS', state, 'settings') == 0) then return -1 end
  local before = overwritten() and 0 or number(state, 'version')
  if tonumber(version) < before then return 0 end
  if not writes.whole and before < tonumber(writes.follows) then return -1 end
  -- A full Redis lets a session be deleted or replaced, as a new owner may have to. It refuses the rest at the HSET.
  if not writes.exists or (writes.whole and exists()) then even_if_full(lease) end
  if writes.exists and not overwritten() then redis.call('HSET', state, 'version', version) end
  if writes.whole then redis.call('UNLINK', state) end
  redis.call('HSET', state, 'version', version, 'exists', writes.exists and 1 or 0, 'epoch', epoch)
  write(writes)
  if not writes.exists then redis.call('UNLINK', receipts, receipt_order, answer_log, alert_log, outbox) end
  if tonumber(version) > before then redis.call('DEL', ready) end
  if not writes.keep_latest then
    redis.call('DEL', latest)
    redis.call('HSET', lease, 'oldest_publishable', version)
  end
  local answers = answers_of(writes)
  if answers[1] then
    redis.call('HSET', ready, unpack(answers))
    redis.call('HSET', latest, unpack(answers))
    expire_with_lease()
  end
  if key ~= '' and redis.call('HSETNX', receipts, key, reply) == 1 then
    if redis.call('RPUSH', receipt_order, key) > tonumber(receipts_kept) then
      redis.call('HDEL', receipts, redis.call('LPOP', receipt_order))
    end
  end
  return 1
end

-- A compare-and-set on (epoch, version).
function steps.publish(epoch, encoded, channel, header_field)
  if not holds(epoch) then return 0 end
  local writes = cjson.decode(encoded)
  local version = writes.version
  if tonumber(version) < number(lease, 'oldest_publishable') then return 0 end
  local stored = number(state, 'version')
  if stored < tonumber(writes.follows) then return 0 end
  local current = tonumber(version) == stored
  -- What was acknowledged is still answered.
  even_if_full(lease)
  write(writes)
  local answers, header = answers_of(writes), nil
  for index = 1, #answers, 2 do
    local field, answer = answers[index], answers[index + 1]
    if not current and redis.call('HEXISTS', ready, field) == 0 then redis.call('HSET', latest, field, answer) end
    if field == header_field then header = answer end
  end
  if current and answers[1] then
    redis.call('HSET', ready, unpack(answers))
    redis.call('HSET', latest, unpack(answers))
  end
  if writes.complete then redis.call('HSET', latest, 'ready_version', version) end
  expire_with_lease()
  -- Last, so that no answer outlasts the lease if the user's channels have been taken away.
  if header then redis.call('PUBLISH', channel, header) end
  return current and 2 or 1
end

function steps.journaled()
  local newest = 0
  for _, log in pairs(logs) do
    local last = is('stream', log) and redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
    newest = math.max(newest, last and tonumber(string.match(last[1], '^%d+')) or 0)
  end
  return { is('hash', outbox) and redis.call('HGETALL', outbox) or {}, newest }
end

-- The arguments after `count` are kinds of rows.
function steps.history(start, count, ...)
  local found = {}
  for index, kind in ipairs({ ... }) do
    found[index] = is('stream', logs[kind]) and redis.call('XRANGE', logs[kind], start, '+', 'COUNT', count) or {}
  end
  return found
end

function steps.trim(kind, first, cap, milliseconds)
  if is('stream', logs[kind]) then
    redis.call('XTRIM', logs[kind], 'MINID', first)
    redis.call('XTRIM', logs[kind], 'MAXLEN', cap)
    redis.call('PEXPIRE', logs[kind], milliseconds)
  end
  return 0
end

function steps.weigh(kind, start, count, most, overhead)
  local rows = is('stream', logs[kind]) and redis.call('XRANGE', logs[kind], start, '+', 'COUNT', count) or {}
  local size, taken = 0, 0
  most, overhead = tonumber(most), tonumber(overhead)
  while taken < #rows and size < most do
    taken = taken + 1
    local fields = rows[taken][2]
    size = size + #fields[#fields] + overhead
  end
  return { taken, size, taken > 0 and string.match(rows[taken][1], '^%d+') or 0 }
end

function steps.remember(epoch, version, field, answer)
  if holds(epoch) and tonumber(version) == number(state, 'version') then
    redis.pcall('HSET', ready, field, answer) -- a full Redis only forgets it
    expire_with_lease()
  end
  return 0
end

function steps.report_usage(epoch, usage)
  if holds(epoch) then
    even_if_full(lease)
    redis.call('HSET', latest, 'usage', usage)
    expire_with_lease()
  end
  return 0
end

function steps.extract(wanted)
  return overwritten() and {} or extract(state, ready, latest, cjson.decode(wanted))
end

-- Gives all the parts, or only those of the window.
function steps.snapshot(whole)
  if overwritten() then return { 0, {}, {}, 1 } end
  local parts = {}
  if whole == '1' then
    parts = redis.call('HGETALL', state)
  else
    local _, shown, stop = range_of(redis.call('HGET', state, 'bars'))
    local names = { 'checkpoint', 'settings', 'bars', 'headlines', unpack(chunk_names(shown, stop)) }
    for index, text in ipairs(redis.call('HMGET', state, unpack(names))) do
      if text then
        parts[#parts + 1] = names[index]
        parts[#parts + 1] = text
      end
    end
  end
  return { number(state, 'version'), parts, redis.call('HGETALL', latest), exists() and 1 or 0 }
end

return steps[ARGV[1]](unpack(ARGV, 2))
