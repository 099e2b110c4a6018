-- ARGV: the item, a number of seconds, and whether they count from now.
return postpone(ARGV[2], tonumber(ARGV[3]) + (ARGV[4] == '1' and now() or 0))
  or redis.error_reply('ERR could not write to ' .. P .. 'pool:delayed_queue_schedule')
