-- ARGV: a dead worker's id and tag. Returns the record that it has left, or ''.
return require('record').held(ARGV[2], ARGV[3])
