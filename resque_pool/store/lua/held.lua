-- The record of the job that a dead worker held, or ''.
local function held(id, tag)
  local record = call('MGET', P .. 'worker:' .. id)[1]
  -- Ruby and PHP both prune workers. Ruby fails the job and removes the heartbeat. PHP only
  -- deletes the record, so then our copy is all that is left of the job.
  if not record and try('HEXISTS', P .. 'workers:heartbeat', id) == 1
      and try('SISMEMBER', P .. 'workers', id) == 0 then
    record = call('MGET', P .. 'pool:job:' .. tag)[1]
  end
  return record or ''
end

