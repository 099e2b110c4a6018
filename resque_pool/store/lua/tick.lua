-- Queues a periodic job, unless another pool has already fired this tick. Returns whether it did.
local name, tick, queue, payload, catch_up = unpack(ARGV, 2)
local now = require('basics').now
local last = tonumber(call('HGET', P .. 'pool:ticks', name)) or 0
-- A last tick that lies far ahead means that Redis's clock has been put back.
if last == tonumber(tick) or (last > tonumber(tick) and last <= now() + catch_up) then return 0 end
local trouble = require('push')(queue, payload)
if trouble then return trouble end
call('HSET', P .. 'pool:ticks', name, tick)
return 1
