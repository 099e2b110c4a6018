-- ARGV: the item, a number of seconds, and whether they count from now. Returns when it is due.
local due = tonumber(ARGV[3]) + (ARGV[4] == '1' and require('basics').now() or 0)
return require('postpone')(ARGV[2], due)
  or redis.error_reply('ERR could not write to ' .. P .. 'pool:delayed_queue_schedule')
