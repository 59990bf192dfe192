-- A session's atomic steps in Redis. ARGV[1] names the step; base.py states the rules.

local state, lease, ready, latest, receipts, receipt_order, answer_log, alert_log, outbox = unpack(KEYS)
local logs = { answer = answer_log, alert = alert_log }
local steps = {}

-- Gives a field for each of a series' six columns. Lua hashes all of a string that it reads, so a screen reads few.
local function columns_of(bars)
  local fields, size = {}, #bars / 6
  for column = 0, 5 do
    table.insert(fields, 'bars:' .. column)
    table.insert(fields, string.sub(bars, column * size + 1, (column + 1) * size))
  end
  return fields
end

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
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  redis.call('HSET', lease, 'until', string.format('%d', now + milliseconds))
  expire_with_lease()
end

-- A key that something else has taken holds nothing that can be read, and must not fail the session's commits.
local function is(kind, key)
  return redis.call('TYPE', key).ok == kind
end

-- See journal.py. A row's id is its number, so Redis refuses one that it has already.
local function write(journal)
  if journal == '' then return end
  local rows, entries, marks, cap, oldest, milliseconds = unpack(cjson.decode(journal))
  for kind, added in pairs(rows) do
    local log = logs[kind]
    if not is('stream', log) then redis.call('DEL', log) end
    for _, row in ipairs(added) do redis.pcall('XADD', log, row[1] .. '-0', 'r', row[2]) end
    redis.call('XTRIM', log, 'MAXLEN', cap)
    redis.call('XTRIM', log, 'MINID', oldest)
    redis.call('PEXPIRE', log, milliseconds)
  end
  if next(entries) and not is('hash', outbox) then redis.call('DEL', outbox) end
  for name, entry in pairs(entries) do redis.call('HSET', outbox, name, entry) end
  for name, mark in pairs(marks) do redis.call('HSET', state, 'mark:' .. name, mark) end
end

local function marks()
  local found = {}
  for _, field in ipairs(is('hash', state) and redis.call('HKEYS', state) or {}) do
    if string.sub(field, 1, 5) == 'mark:' then table.insert(found, field) end
  end
  return found
end

function steps.acquire(owner, milliseconds, generation)
  local holder = redis.call('HGET', lease, 'owner')
  if holder and holder ~= owner then return 0 end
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
-- The arguments after `standing` are fields and the new version's answers.
function steps.commit(epoch, journal, version, live, checkpoint, keep_latest, key, reply, receipts_kept, bars, standing, ...)
  if holds(epoch) and overwritten() then redis.call('DEL', state) end
  local before = holds(epoch) and number(state, 'version')
  if not before or tonumber(version) < before then return 0 end
  redis.call('HSET', state, 'version', version, 'exists', live, 'checkpoint', checkpoint, 'epoch', epoch,
    'standing', standing, unpack(columns_of(bars)))
  write(journal)
  if live == '0' then
    redis.call('UNLINK', receipts, receipt_order, answer_log, alert_log, outbox)
    for _, field in ipairs(marks()) do redis.call('HDEL', state, field) end
  end
  if tonumber(version) > before then redis.call('DEL', ready) end
  if keep_latest == '0' then
    redis.call('DEL', latest)
    redis.call('HSET', lease, 'oldest_publishable', version)
  end
  if ... then
    redis.call('HSET', ready, ...)
    redis.call('HSET', latest, ...)
    expire_with_lease()
  end
  if key ~= '' and redis.call('HSETNX', receipts, key, reply) == 1 then
    if redis.call('RPUSH', receipt_order, key) > tonumber(receipts_kept) then
      redis.call('HDEL', receipts, redis.call('LPOP', receipt_order))
    end
  end
  return 1
end

-- A compare-and-set on (epoch, version). The arguments after `complete` are fields and their answers.
function steps.publish(epoch, journal, version, channel, header_field, complete, ...)
  if not holds(epoch) or tonumber(version) < number(lease, 'oldest_publishable') then return 0 end
  local current = tonumber(version) == number(state, 'version')
  write(journal)
  local answers, header = { ... }, nil
  for index = 1, #answers, 2 do
    local field, answer = answers[index], answers[index + 1]
    if current or redis.call('HEXISTS', ready, field) == 0 then redis.call('HSET', latest, field, answer) end
    if current then redis.call('HSET', ready, field, answer) end
    if field == header_field then header = answer end
  end
  if complete == '1' then redis.call('HSET', latest, 'ready_version', version) end
  expire_with_lease()
  -- Last, so that no answer outlasts the lease if the user's channels have been taken away.
  if header then redis.call('PUBLISH', channel, header) end
  return current and 2 or 1
end

function steps.journaled()
  local marked, newest = {}, 0
  for _, field in ipairs(marks()) do
    table.insert(marked, string.sub(field, 6))
    table.insert(marked, redis.call('HGET', state, field))
  end
  for _, log in pairs(logs) do
    local last = is('stream', log) and redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
    newest = math.max(newest, last and tonumber(string.match(last[1], '^%d+')) or 0)
  end
  return { marked, is('hash', outbox) and redis.call('HGETALL', outbox) or {}, newest }
end

-- The arguments after `count` are kinds of rows.
function steps.history(start, count, ...)
  local found = {}
  for index, kind in ipairs({ ... }) do
    found[index] = is('stream', logs[kind]) and redis.call('XRANGE', logs[kind], start, '+', 'COUNT', count) or {}
  end
  return found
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

-- Takes, in JSON, how many characters to give of each column, the columns, and the answers' fields.
function steps.extract(wanted)
  local characters, columns, fields = unpack(cjson.decode(wanted))
  if overwritten() then return {} end
  local stored = redis.call('HMGET', state, 'exists', 'version', 'standing', unpack(columns))
  if stored[1] ~= '1' or not stored[4] then return {} end
  local reply = { stored[2], stored[3] }
  for index = 4, #stored do reply[index - 1] = stored[index] and string.sub(stored[index], -characters) end
  for _, field in ipairs(fields) do
    reply[#reply + 1] = redis.call('HGET', ready, field) or redis.call('HGET', latest, field)
  end
  return reply
end

function steps.snapshot()
  if overwritten() then return { 0, '', {}, 1 } end
  local live = exists()
  local checkpoint = redis.call('HGET', state, 'checkpoint') or (live and '')
  return { number(state, 'version'), checkpoint, redis.call('HGETALL', latest), live and 1 or 0 }
end

return steps[ARGV[1]](unpack(ARGV, 2))
