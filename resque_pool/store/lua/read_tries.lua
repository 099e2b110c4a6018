-- ARGV: a delayed item and its second. Returns its job's tries so far, if it is a retry.
local _, payload = require('delayed').destination(ARGV[2])
return require('counts').tries(payload or ARGV[2], ARGV[3], ARGV[3])
