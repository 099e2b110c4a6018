-- ARGV: ids. Returns how many of those jobs had yet to end. A batch is only closed to new members.
local tracked, count = require('tracked'), 0
require('basics').write_even_if_full()
for i = 2, #ARGV do
  local record, open = tracked.read(ARGV[i], 'total'), nil
  if not record then
    open = require('php_cancel')(ARGV[i])
  elseif record.total then
    open = record.state == 'running' and call('HSET', P .. 'pool:id:' .. ARGV[i], 'cancelling', 1)
  else
    open = tracked.cancel(ARGV[i])
  end
  count = count + (open and 1 or 0)
end
return count
