-- Keeps a dead child's last turn from being carried out, should it still be on its way.
-- ARGV: the tag, and that turn's number. Returns one more than that, or two if it came in time.
local key, asked = P .. 'pool:turn:' .. ARGV[2], tonumber(ARGV[3])
local last = tonumber(call('GET', key))
if not last then return asked + 1 end
if last > asked then return last end
write_even_if_full()
last = asked + (last == asked and 2 or 1)
call('MSET', key, string.format('%d', last))
return last
