-- php-resque's job status: 1 waiting, 2 running, 3 failed, 4 complete.
local function set_status(key, status, result)
  local old = key and key ~= '' and try('GET', P .. key)
  if type(old) ~= 'string' then return end
  if status == 4 and string.find(old, '^{"status":[34]') and (result or '') == '' then
    return  -- the job has said for itself how it ended
  end
  local updated = call('TIME')[1]
  local started = string.match(old, '"started":%s*(%d+)') or updated
  call('SET', P .. key, '{"status":' .. status .. ',"updated":' .. updated
    .. ',"started":' .. started .. ',"result":' .. (result ~= '' and result or 'null') .. '}')
  if status > 2 then call('EXPIRE', P .. key, 86400) end
end

