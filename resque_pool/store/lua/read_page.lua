-- Part of a list, cut short so that the caller's memory is bounded. ARGV: key, start, count.
local page, bytes = call('LRANGE', ARGV[2], ARGV[3], ARGV[3] + ARGV[4] - 1), 0
for i, item in ipairs(page) do
  bytes = bytes + #item
  if bytes > 512 * 1024 and i > 1 then return {unpack(page, 1, i)} end
end
return page
