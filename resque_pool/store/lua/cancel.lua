-- ARGV: ids. Returns how many of those jobs had yet to end. A batch is only closed to new members.
local tracked, count = require('tracked'), 0
require('basics').write_even_if_full()
for i = 2, #ARGV do
  local record = tracked.read(ARGV[i], 'total') or {}
  if record.total and record.state == 'running' then
    call('HSET', P .. 'pool:id:' .. ARGV[i], 'cancelling', 1)
    count = count + 1
  elseif record.state and tracked.cancel(ARGV[i]) or not record.state and require('php_cancel')(ARGV[i]) then
    count = count + 1
  end
end
return count
