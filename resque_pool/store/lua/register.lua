-- Lists a worker's slots. Safe to repeat. Returns the number of the worker's last turn, or -1 if
-- a slot's id is another worker's.
local basics = require('basics')
local tag, owner, started, heartbeat, limits = unpack(ARGV, 2, 6)
local ids = {unpack(ARGV, 7)}

basics.write_even_if_full()
for _, id in ipairs(ids) do
  local present = basics.owner_of(id)
  if present then
    if present.tag ~= tag then return -1 end
  elseif call('SISMEMBER', P .. 'workers', id) + call('EXISTS', P .. 'worker:' .. id) > 0 then
    return -1
  end
end
for _, id in ipairs(ids) do
  call('HSET', P .. 'pool:workers', id, owner)
  call('HSET', P .. 'workers:heartbeat', id, heartbeat)
  call('SADD', P .. 'workers', id)
  call('SET', P .. 'worker:' .. id .. ':started', started, 'NX')
end
require('declare').declare(tag, limits)
-- An ACL that forbids what a turn does after its pop must stop us now, with no job in hand.
local turn_key = P .. 'pool:turn:' .. tag
local last = tonumber(call('GET', turn_key)) or 0
call('MSET', turn_key, string.format('%d', last))
call('APPEND', turn_key, '')
call('COPY', P .. 'pool:nothing', turn_key)
return last
