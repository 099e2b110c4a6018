-- The record of the job that a dead worker held, or ''.
local function held(id, tag)
  local record = call('GET', P .. 'worker:' .. id)
  -- Ruby and PHP both prune workers. Ruby fails the job and removes the heartbeat. PHP only
  -- deletes the record, so then our copy is all that is left of the job.
  if not record and call('HEXISTS', P .. 'workers:heartbeat', id) == 1
      and call('SISMEMBER', P .. 'workers', id) == 0 then
    record = call('GET', P .. 'pool:job:' .. tag)
  end
  return record or ''
end

