-- Gives `must_wait(list, payload, id)`, for a job that a turn has popped. Nothing here may fail.
-- A job that must not overlap comes back from the failed list without its unique key, and has to
-- get that before it starts. Returns whether the job is in a list again.
local tracked, delayed = require('tracked'), require('delayed')

return function(list, payload, id)
  local track, digest = string.match(string.sub(payload, -80), '"track":(%l+),"unique":"(%x+)"}$')
  local key, queue = P .. 'pool:unique:' .. (digest or ''), string.sub(list, #P + #'queue:' + 1)
  local holder = try('GET', key)
  if not digest or holder == id then return false end
  -- The twin is not looked for, since this turn may have popped it too.
  if type(holder) == 'string' and tracked.read(holder) then
    local due = delayed.postpone(delayed.item(queue, payload), require('basics').now() + 1)
    if due then tracked.move(id, 'scheduled', {due = due}) end
    return due
  elseif not tracked.read(id) then
    local how = {track = track == 'true' and '1' or '0', unique = digest, ['until'] = 'end'}
    return require('add')(queue, payload, id, how) == id
  end
  call('SET', key, id)
end
