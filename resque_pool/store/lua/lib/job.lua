-- Gives `identify(payload)`, which reads a job's id, and `move(id, state, detail, late)`, which
-- every change of a job's state goes through. Nothing here may fail.
local job = {}

-- The id is '' if the job has none. php-resque's prefix for the job follows it, after a zero byte.
function job.identify(payload)
  -- php-resque's own spelling is read from the end, which spares decoding the arguments.
  local start = string.find(payload, '],"id"', -160, true) or #payload
  local id, rest = string.match(payload, '^%],"id":"(%w+)"(.*)}$', start)
  rest = id and string.gsub(rest, ',"queue_time":[%d.]+$', '')
  local prefix = id and (rest == '' and '' or string.match(rest, '^,"prefix":"([%w_]*)"$'))
  if not prefix then
    local ok, fields = pcall(cjson.decode, string.find(payload, '"id"', 1, true) and payload or '0')
    if not ok or type(fields) ~= 'table' or type(fields.id) ~= 'string' then return '' end
    id, prefix = fields.id, fields.prefix
    if type(prefix) ~= 'string' and type(prefix) ~= 'number' then prefix = '' end
  end
  return (prefix == '' or id == '') and id or id .. '\0' .. prefix
end

-- `detail` is the pid of a running job or the result of one that is done, as JSON, or else ''.
-- php-resque creates a status after it has queued the job, so a `late` move repeats an earlier
-- one, in case the status was missing then.
function job.move(id, state, detail, late)
  if id == '' then return end
  local name, split = id, string.find(id, '\0', 1, true)
  if split then
    id = string.sub(name, 1, split - 1)
    name = string.sub(name, split + 1) .. '_' .. id
  end
  if state ~= 'running' and not late then
    call('DEL', P .. 'job:' .. id .. ':pid')
  elseif detail ~= '' and not late then
    call('SET', P .. 'job:' .. id .. ':pid', detail)
  end

  local key = P .. 'job:' .. name .. ':status'
  local old = try('GET', key)
  if type(old) ~= 'string' or (late and not string.find(old, '^{"status":1')) then return end
  local result = state == 'done' and detail ~= '' and detail
  if state == 'done' and not result and string.find(old, '^{"status":[34]') then
    return  -- the job has said for itself how it ended
  end
  local code, updated = ({queued = 1, running = 2, failed = 3, done = 4})[state], call('TIME')[1]
  local started = string.match(old, '"started":%s*(%d+)') or updated
  call('SET', key, '{"status":' .. code .. ',"updated":' .. updated
    .. ',"started":' .. started .. ',"result":' .. (result or 'null') .. '}')
  if code > 2 then call('EXPIRE', key, 86400) end
end

return job
