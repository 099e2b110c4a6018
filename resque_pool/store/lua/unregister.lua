-- Unlists a worker and settles its job, once, whoever else is trying to.
-- The caller has read the record and, when pruning, the heartbeat. Both must still stand.
local id, tag, record, heartbeat = unpack(ARGV, 2, 5)

local owner = owner_of(id)
if not owner or owner.tag ~= tag then return 'gone' end
if heartbeat ~= '' and (call('HGET', P .. 'workers:heartbeat', id) or '-') ~= heartbeat then
  return 'gone'
end
if held(id, tag) ~= record then return 'changed' end

write_even_if_full()
local went = record ~= '' and settle(id, tag, owner.line == '', unpack(ARGV, 6))
local place = try('HGET', P .. 'pool:places', id)
if type(place) == 'string' then free_place(id, place) end
declare(tag, '')
try('SREM', P .. 'workers', id)
try('HDEL', P .. 'workers:heartbeat', id)
call('HDEL', P .. 'pool:workers', id)
call('DEL', P .. 'worker:' .. id .. ':started', P .. 'stat:processed:' .. id,
  P .. 'stat:failed:' .. id, P .. 'pool:turn:' .. tag, P .. 'pool:wake:' .. tag,
  P .. 'pool:job:' .. tag, P .. 'pool:hooks:' .. tag)
if owner.line == '' then
  local name = string.match(id, '^[^:]*:[^:]*') or id  -- what node-resque keys these by
  call('DEL', P .. 'worker:ping:' .. name, P .. 'stat:processed:' .. name,
    P .. 'stat:failed:' .. name)
else
  leave_wait_list(tostring(owner.line), tag)
end
return went or 'idle'
