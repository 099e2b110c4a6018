-- Lists a slot. Returns 0 if its id is another worker's. Safe to repeat.
local id, tag, owner, turn, started, heartbeat = unpack(ARGV, 2)

write_even_if_full()
local present = owner_of(id)
if present then
  if present.tag ~= tag then return 0 end
elseif call('SISMEMBER', P .. 'workers', id) == 1 or call('EXISTS', P .. 'worker:' .. id) == 1 then
  return 0
end
call('HSET', P .. 'pool:workers', id, owner)
call('HSET', P .. 'workers:heartbeat', id, heartbeat)
call('SADD', P .. 'workers', id)
call('SET', P .. 'worker:' .. id .. ':started', started, 'NX')
-- An ACL that forbids what a turn does after its pop must stop us now, with no job in hand.
local turn_key = P .. 'pool:turn:' .. tag
call('MSET', turn_key, call('GET', turn_key) or turn)
call('APPEND', turn_key, '')
call('COPY', P .. 'pool:nothing', turn_key)
return 1
