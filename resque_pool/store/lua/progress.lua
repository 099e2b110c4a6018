-- ARGV: for each running job its ref and its progress.
require('basics').write_even_if_full()
for i = 2, #ARGV, 2 do
  local key = P .. 'pool:id:' .. string.match(ARGV[i], '^.(%Z*)')
  if try('HGET', key, 'state') == 'running' then call('HSET', key, 'progress', ARGV[i + 1]) end
end
