return held(ARGV[2], ARGV[3])
