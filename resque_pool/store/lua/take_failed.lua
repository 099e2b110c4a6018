-- Takes entries off the failed list, and queues their payloads in the same step.
-- ARGV: the list's key; then for each entry its index, its bytes, a queue ('' to only remove it),
-- a payload, and the key of its PHP status. The entries are in order, and close together.
-- Stops at the first entry that has moved, and returns how many it took.
local failed, first, GONE = ARGV[2], tonumber(ARGV[3]), 'taken by resque-pool'
local present = call('LRANGE', failed, first, ARGV[#ARGV - 4])
local taken, trouble = 0, nil

write_even_if_full()
for i = 3, #ARGV, 5 do
  local index, entry, queue, payload, status_key = unpack(ARGV, i, i + 4)
  if present[index - first + 1] ~= entry then break end
  if queue ~= '' then
    local pushed = try('RPUSH', P .. 'queue:' .. queue, payload)
    if type(pushed) ~= 'number' then trouble = pushed break end
    try('SADD', P .. 'queues', queue)
    set_status(status_key, 1)
  end
  call('LSET', failed, index, GONE)
  taken = taken + 1
end
-- From the nearer end.
if taken > 0 then call('LREM', failed, 2 * first > call('LLEN', failed) and -taken or taken, GONE) end
return trouble or taken
