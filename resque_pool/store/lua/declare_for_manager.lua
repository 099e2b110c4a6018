-- A manager's own declaration covers the times when it has no worker. It lapses unless renewed.
-- ARGV: the holder, its limits, and the seconds for which they stand.
local basics = require('basics')
basics.write_even_if_full()
if ARGV[3] == '' then
  call('ZREM', P .. 'pool:declared:until', ARGV[2])
else
  call('ZADD', P .. 'pool:declared:until', basics.now() + ARGV[4], ARGV[2])
end
require('declare').declare(ARGV[2], ARGV[3])
