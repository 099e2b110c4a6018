-- Gives `join(name, tag)`, which returns whether the worker should watch the queues, and `leave`.
-- A group's idle workers are on a wait list, and only the first few watch the queues. Otherwise
-- each new job would wake them all. There are two, so that one stuck worker stalls nothing.
local wait_list, WATCHERS = {}, 2

function wait_list.join(name, tag)
  local key = P .. 'pool:idle:' .. name
  local place = try('LPOS', key, tag) or call('RPUSH', key, tag) - 1
  call('DEL', P .. 'pool:wake:' .. tag)
  return type(place) ~= 'number' or place < WATCHERS
end

function wait_list.leave(name, tag)
  local key = P .. 'pool:idle:' .. name
  local place = try('LPOS', key, tag)
  if type(place) ~= 'number' then return end
  call('LREM', key, 1, tag)
  local promoted = place < WATCHERS and call('LINDEX', key, WATCHERS - 1)
  if promoted then call('SET', P .. 'pool:wake:' .. promoted, 1) end
end

return wait_list
