-- A full Redis refuses a script whose first write could use memory, and allows any other.
-- Workers must go on then, because only they can empty it.
local function write_even_if_full()
  call('DEL', P .. 'pool:nothing')
end

local function now()
  local time = call('TIME')
  return time[1] + time[2] / 1e6
end


-- What Redis knows of a worker, or nil.
local function owner_of(id)
  local ok, owner = pcall(cjson.decode, call('HGET', P .. 'pool:workers', id))
  return ok and type(owner) == 'table' and owner or nil
end
