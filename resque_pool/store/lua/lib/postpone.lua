-- Gives `postpone(item, due)`. It returns the second that the item is due, or nil if it could not
-- be stored. Rounding up keeps it from running early.
return function(item, due)
  for late = 0, 9 do  -- in case a second's key is something else
    local second = string.format('%.0f', math.ceil(due) + late)
    if type(try('LLEN', P .. 'pool:delayed:' .. second)) == 'number'
        and type(try('ZADD', P .. 'pool:delayed_queue_schedule', second, second)) == 'number' then
      call('RPUSH', P .. 'pool:delayed:' .. second, item)
      return second
    end
  end
end
