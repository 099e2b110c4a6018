set_status(ARGV[2], tonumber(ARGV[3]))
