-- Repeats moves of PHP jobs, whose client may only now have created their status.
-- ARGV: for each job its ref, its state and any result.
local move = require('job').move
for i = 2, #ARGV, 3 do move(ARGV[i], ARGV[i + 1], {result = ARGV[i + 2], late = true}) end
