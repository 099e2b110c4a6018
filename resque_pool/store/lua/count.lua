local function count(id, what)
  -- A counter that someone has spoiled must not keep a job from being settled.
  try('INCR', P .. 'stat:' .. what)
  try('INCR', P .. 'stat:' .. what .. ':' .. id)
end

