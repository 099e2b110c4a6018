-- Copies a command's record to where php-resque's pruning can't reach. ARGV: id, tag.
if call('SISMEMBER', P .. 'workers', ARGV[2]) == 1 then
  call('DEL', P .. 'pool:job:' .. ARGV[3])
  call('COPY', P .. 'worker:' .. ARGV[2], P .. 'pool:job:' .. ARGV[3])
end
