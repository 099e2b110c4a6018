-- Gives `must_wait(list, payload, id)`, for a job that a turn has popped. Nothing here may fail.
-- A job that must not overlap may have a twin after all, if either was retried from the failed
-- list. So it also takes a lock for each run. Returns whether the job is in a list again.
local tracked, delayed = require('tracked'), require('delayed')

return function(list, payload, id)
  local track, digest = string.match(string.sub(payload, -80), '"track":(%l+),"unique":"(%x+)"}$')
  if not digest then return false end
  local key, queue = P .. 'pool:unique:' .. digest, string.sub(list, #P + #'queue:' + 1)
  if not tracked.read(id) then  -- only a record would free the lock
    if require('add')(queue, payload, id, {track = track == 'true' and '1' or '0'}) ~= id then return end
    return call('HSET', P .. 'pool:id:' .. id, 'unique', key, 'until', 'end')
  end
  local holder = try('GET', key .. ':running')
  if type(holder) ~= 'string' or holder == id or not tracked.read(holder) then
    call('SET', key .. ':running', id)
    return false
  end
  local due = delayed.postpone(delayed.item(queue, payload), require('basics').now() + 1)
  if due then tracked.move(id, 'scheduled', {due = due}) end
  return due
end
