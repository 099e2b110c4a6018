-- Stores an item as resque-scheduler does. Rounding up keeps it from running early.
local function postpone(item, due)
  local second = string.format('%.0f', math.ceil(due))
  call('RPUSH', P .. 'delayed:' .. second, item)
  call('SADD', P .. 'timestamps:' .. item, 'delayed:' .. second)
  call('ZADD', P .. 'delayed_queue_schedule', second, second)
  return second
end

