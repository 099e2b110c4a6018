-- Gives `write_even_if_full()`, `now()` in seconds, `keep_until(key, time)` and `owner_of(id)`.
local basics = {}

-- A full Redis refuses a script whose first write could use memory, and allows any other.
-- Workers must go on then, because only they can empty it.
function basics.write_even_if_full()
  call('DEL', P .. 'pool:nothing')
end

local time
function basics.now()
  time = time or call('TIME')
  return time[1] + time[2] / 1e6
end

-- In place of EXPIRE, which would let a full Redis evict the key. See expire.lua.
function basics.keep_until(key, deadline)
  if call('EXISTS', key) == 0 then return try('ZREM', P .. 'pool:kept', key) end
  try('PERSIST', key)
  try('ZADD', P .. 'pool:kept', 'GT', math.ceil(deadline), key)
end

-- What Redis knows of a worker (see Owner in registry.py), or nil.
function basics.owner_of(id)
  local ok, owner = pcall(cjson.decode, call('HGET', P .. 'pool:workers', id))
  return ok and type(owner) == 'table' and owner or nil
end

return basics
