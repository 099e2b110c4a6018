-- ARGV: a queue, and 'SADD' to pause it or 'SREM' to resume it. Returns whether that was news.
require('basics').write_even_if_full()
local changed = call(ARGV[3], P .. 'pool:paused', ARGV[2])
require('declare').refresh_holds()
return changed
