-- Formats 1 and 2 counted retries in a sorted set, under a digest that only Python can make.
-- ARGV: such keys. Takes a count that is due from each, and returns them.
local counts = {}
for i = 2, #ARGV do
  local member = try('ZRANGEBYSCORE', ARGV[i], '-inf', require('basics').now(), 'LIMIT', 0, 1)[1]
  if member then call('ZREM', ARGV[i], member) end
  if call('EXISTS', ARGV[i]) == 0 then try('ZREM', P .. 'pool:expiring', ARGV[i]) end
  counts[i - 1] = tonumber(string.match(member or '', '^%d+')) or 0
end
return counts
