-- Marks workers that registered themselves as ours, and beats for them.
-- ARGV: a time, then pairs of id and owner.
write_even_if_full()
for i = 3, #ARGV, 2 do
  if call('SISMEMBER', P .. 'workers', ARGV[i]) == 1 then
    call('HSET', P .. 'pool:workers', ARGV[i], ARGV[i + 1])
    call('HSET', P .. 'workers:heartbeat', ARGV[i], ARGV[2])
  end
end
