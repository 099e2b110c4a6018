-- Part of a list, cut short so that the caller's memory is bounded, and the item before it.
-- ARGV: key, start, count.
local key, start, bytes = ARGV[2], ARGV[3], 0
local before, page = call('LINDEX', key, start - 1), call('LRANGE', key, start, start + ARGV[4] - 1)
for i, item in ipairs(page) do
  bytes = bytes + #item
  if bytes > 2 * 1024 * 1024 then return {before, {unpack(page, 1, i)}} end
end
return {before, page}
