-- Lists a worker's slots. Returns 0 if one's id is another worker's. Safe to repeat.
local tag, owner, turn, started, heartbeat, limits = unpack(ARGV, 2, 7)
local ids = {unpack(ARGV, 8)}

write_even_if_full()
for _, id in ipairs(ids) do
  local present = owner_of(id)
  if present then
    if present.tag ~= tag then return 0 end
  elseif call('SISMEMBER', P .. 'workers', id) + call('EXISTS', P .. 'worker:' .. id) > 0 then
    return 0
  end
end
for _, id in ipairs(ids) do
  call('HSET', P .. 'pool:workers', id, owner)
  call('HSET', P .. 'workers:heartbeat', id, heartbeat)
  call('SADD', P .. 'workers', id)
  call('SET', P .. 'worker:' .. id .. ':started', started, 'NX')
end
declare(tag, limits)
-- An ACL that forbids what a turn does after its pop must stop us now, with no job in hand.
local turn_key = P .. 'pool:turn:' .. tag
call('MSET', turn_key, call('GET', turn_key) or turn)
call('APPEND', turn_key, '')
call('COPY', P .. 'pool:nothing', turn_key)
return 1
