-- Gives `write_even_if_full()`, `now()` in seconds, and `owner_of(id)`.
local basics = {}

-- A full Redis refuses a script whose first write could use memory, and allows any other.
-- Workers must go on then, because only they can empty it.
function basics.write_even_if_full()
  call('DEL', P .. 'pool:nothing')
end

function basics.now()
  local time = call('TIME')
  return time[1] + time[2] / 1e6
end

-- What Redis knows of a worker (see Owner in registry.py), or nil.
function basics.owner_of(id)
  local ok, owner = pcall(cjson.decode, call('HGET', P .. 'pool:workers', id))
  return ok and type(owner) == 'table' and owner or nil
end

return basics
