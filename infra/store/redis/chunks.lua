-- Reads a session's bars from their chunks, which sessions/state/parts.py describes. It goes before the other scripts.

local CHUNK_ROWS, COLUMNS = 24, 6

-- Gives the numbers of the first row, of the window's first, and past the last.
local function range_of(stored)
  local first, shown, stop = string.match(stored or '', '^(-?%d+) (-?%d+) (-?%d+)$')
  return tonumber(first), tonumber(shown), tonumber(stop)
end

local function chunk_names(start, stop)
  local names = {}
  if start and start < stop and stop - start < 100000 then
    for number = math.floor(start / CHUNK_ROWS), math.floor((stop - 1) / CHUNK_ROWS) do
      names[#names + 1] = 'b:' .. number
    end
  end
  return names
end

-- `wanted` lists how many bars, which columns, and the answers' fields. A session that cannot be cut gives nothing.
local function extract(state, ready, latest, wanted)
  local stored = redis.call('HMGET', state, 'exists', 'version', 'standing', 'bars', 'screened', 'today')
  local first, _, stop = range_of(stored[4])
  if stored[1] ~= '1' or not first then return {} end
  local start = math.max(first, stop - wanted[1])
  local names = chunk_names(start, stop)
  local chunks = names[1] and redis.call('HMGET', state, unpack(names)) or {}
  local reply = { stored[2], { stored[3], stored[5], stored[6] }, start, stop }
  for _, column in ipairs(wanted[2]) do
    local pieces = {}
    for index, chunk in ipairs(chunks) do
      if not chunk then return {} end
      local size = #chunk / COLUMNS
      pieces[index] = string.sub(chunk, column * size + 1, (column + 1) * size)
    end
    reply[#reply + 1] = table.concat(pieces)
  end
  for _, field in ipairs(wanted[3]) do
    reply[#reply + 1] = redis.call('HGET', ready, field) or redis.call('HGET', latest, field)
  end
  return reply
end

