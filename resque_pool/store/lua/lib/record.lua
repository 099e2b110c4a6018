-- Gives `read(record)` and `held(id, tag)`, for a worker's record of the job that it runs.
local record = {}

-- The fields before the payload, and the payload. The record may be cut short within that.
function record.read(text)
  local _, stop = string.find(text, '"payload":', 1, true)
  local ok, fields = pcall(cjson.decode, stop and string.sub(text, 1, stop) .. '0}' or '')
  if not ok or type(fields) ~= 'table' then return {}, '' end
  return fields, string.sub(text, stop + 1, -2)
end

-- The record that a dead worker has left, or ''.
function record.held(id, tag)
  local text = call('MGET', P .. 'worker:' .. id)[1]
  -- Ruby and PHP both prune workers. Ruby fails the job and removes the heartbeat. PHP only
  -- deletes the record, so then our copy is all that is left of the job.
  if not text and try('HEXISTS', P .. 'workers:heartbeat', id) == 1
      and try('SISMEMBER', P .. 'workers', id) == 0 then
    text = call('MGET', P .. 'pool:job:' .. tag)[1]
  end
  return text or ''
end

return record
