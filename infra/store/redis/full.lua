-- A full Redis refuses a script only at its first write, and only if that command can add something. So a removal,
-- even of nothing, lets the rest of a step through. That is for steps that free room, or whose keys have a bound.
local function even_if_full(hash)
  redis.call('HDEL', hash, '\0')
end

