local function count(id, what)
  -- A counter that someone has spoiled must not keep a job from being settled.
  redis.pcall('INCR', P .. 'stat:' .. what)
  redis.pcall('INCR', P .. 'stat:' .. what .. ':' .. id)
end

