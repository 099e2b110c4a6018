-- Deletes the counts of jobs that someone has taken away. See keep_until in settle.lua.
write_even_if_full()
for _, key in ipairs(try('ZRANGEBYSCORE', P .. 'pool:expiring', '-inf', now(), 'LIMIT', 0, 500)) do
  call('DEL', key)
  call('ZREM', P .. 'pool:expiring', key)
end
