-- Returns 1 to the first who asks to run the failure hooks for a worker's job.
-- ARGV: its tag, and the slot's id if it has several, since its turns then go on meanwhile.
local turn = call('GET', P .. 'pool:turn:' .. ARGV[2])
if not turn then return 0 end
require('basics').write_even_if_full()
return call('GETSET', P .. 'pool:hooks:' .. (ARGV[3] or ARGV[2]), turn) ~= turn and 1 or 0
