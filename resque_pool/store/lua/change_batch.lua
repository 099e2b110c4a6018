-- ARGV: a batch's id, and then 'open' with any `then`, 'join' with an outer batch, 'close',
-- or 'abandon' with why.
local basics, id, change, detail = require('basics'), unpack(ARGV, 2, 4)
local key = P .. 'pool:id:' .. id
if change == 'open' then
  call('HSET', key, 'state', 'running', 'track', 1, 'total', 0, 'failed', 0, 'cancelled', 0,
    'enqueued_at', string.format('%.3f', basics.now()))
  if detail ~= '' then call('HSET', key, 'then', detail) end
  call('SADD', P .. 'pool:members:' .. id, '')
  return basics.keep_until(key, basics.now() + 86400)
end
basics.write_even_if_full()
local batch = require('batch')
if change == 'join' and call('EXISTS', P .. 'pool:members:' .. detail) == 1 then
  batch.join(detail, id)
elseif change == 'close' then
  batch.leave(id, '', 'done')
elseif change == 'abandon' then
  batch.abandon(id, detail)
end
