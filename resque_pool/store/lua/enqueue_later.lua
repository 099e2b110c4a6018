-- ARGV: the item, a number of seconds, and whether they count from now.
postpone(ARGV[2], tonumber(ARGV[3]) + (ARGV[4] == '1' and now() or 0))
