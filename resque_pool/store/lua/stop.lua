-- ARGV: a slot's id, and the digest of its record. Returns whether its worker will stop that job.
require('basics').write_even_if_full()
return require('stop').ask(ARGV[2], ARGV[3]) and 1 or 0
