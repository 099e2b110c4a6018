-- Deletes the counts of jobs that someone has taken away (see keep_until in lib/settle.lua), and
-- the limits of managers that are gone.
local basics = require('basics')
basics.write_even_if_full()
local time = basics.now()
for _, key in ipairs(try('ZRANGEBYSCORE', P .. 'pool:expiring', '-inf', time, 'LIMIT', 0, 500)) do
  call('DEL', key)
  call('ZREM', P .. 'pool:expiring', key)
end
for _, holder in ipairs(try('ZRANGEBYSCORE', P .. 'pool:declared:until', '-inf', time)) do
  require('declare').declare(holder, '')
  call('ZREM', P .. 'pool:declared:until', holder)
end
-- Whoever unlisted a worker by other means has not freed its place.
for _, id in ipairs(try('HKEYS', P .. 'pool:places')) do
  if try('HEXISTS', P .. 'pool:workers', id) == 0 then
    require('gate').free_place(id, call('HGET', P .. 'pool:places', id))
  end
end
