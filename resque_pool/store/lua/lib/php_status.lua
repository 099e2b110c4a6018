-- Gives `update(id, prefix, state, about)`, which keeps php-resque's status of a job true.
-- php-resque creates a status after it has queued the job, so a `late` move repeats an earlier
-- one, in case the status was missing then.
local CODES = {scheduled = 1, queued = 1, running = 2, failed = 3, cancelled = 3, done = 4}

return function(id, prefix, state, about)
  if state ~= 'running' and not about.late then
    call('DEL', P .. 'job:' .. id .. ':pid')
  elseif (about.pid or '') ~= '' then
    call('SET', P .. 'job:' .. id .. ':pid', about.pid)
  end

  local key = P .. 'job:' .. (prefix == '' and id or prefix .. '_' .. id) .. ':status'
  local old = try('GET', key)
  if type(old) ~= 'string' or (about.late and not string.find(old, '^{"status":1')) then return end
  local result = state == 'done' and string.find(about.result, '^[^!]') and about.result
  if state == 'done' and not result and string.find(old, '^{"status":[34]') then
    return  -- the job has said for itself how it ended
  end
  local code, updated = CODES[state], call('TIME')[1]
  local started = string.match(old, '"started":%s*(%d+)') or updated
  call('SET', key, '{"status":' .. code .. ',"updated":' .. updated
    .. ',"started":' .. started .. ',"result":' .. (result or 'null')
    .. (state == 'cancelled' and ',"cancelled":true}' or '}'))
  if code > 2 then call('EXPIRE', key, 86400) end
end
