-- Queues a periodic job, unless another pool has already fired this tick.
local name, tick, queue, payload = unpack(ARGV, 2)

if tonumber(call('HGET', P .. 'pool:ticks', name) or 0) >= tonumber(tick) then return 0 end
call('SADD', P .. 'queues', queue)
call('RPUSH', P .. 'queue:' .. queue, payload)
call('HSET', P .. 'pool:ticks', name, tick)
return 1
