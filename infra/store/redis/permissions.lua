-- Says which of some commands this user may not run, and runs none. ARGV[1] lists them in JSON, with their arguments.

local refused = {}
-- A service that only speaks Redis's protocol may have no way to tell.
for place, command in ipairs(redis.acl_check_cmd and cjson.decode(ARGV[1]) or {}) do
  local known, allowed = pcall(redis.acl_check_cmd, unpack(command))
  if not (known and allowed) then table.insert(refused, place - 1) end
end
return refused
