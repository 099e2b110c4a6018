-- A worker's heartbeat. ARGV: its tag, whether it is paused, the time, and its slots' ids.
-- Returns whether it has to register again.
require('basics').write_even_if_full()
local unlisted = 0
for i = 5, #ARGV do unlisted = unlisted + call('HSET', P .. 'workers:heartbeat', ARGV[i], ARGV[4]) end
try(ARGV[3] == '1' and 'SADD' or 'SREM', P .. 'pool:paused:workers', ARGV[2])
return unlisted
