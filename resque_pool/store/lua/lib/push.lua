-- Gives `push(queue, payload, first)`, which puts a job at the back of its queue, or at the front.
-- It returns nil, or Redis's error if the queue's key is something else.
local listed = {}

return function(queue, payload, first)
  local length = try(first and 'LPUSH' or 'RPUSH', P .. 'queue:' .. queue, payload)
  if type(length) ~= 'number' then return length end
  listed[queue] = listed[queue] or try('SADD', P .. 'queues', queue)
end
