-- One turn of a worker: settle its last job, then take and record the next.
-- KEYS are its queues, in order. Returns the new record, or one of these:
local WATCH, REST, UNREGISTERED, NEW_QUEUES, REPEATED = 0, 1, 2, 3, 4

local id, tag, wait_list, waiting, known_queues, stamp, pid, number, plan, status_key, pid_key =
  unpack(ARGV, 2, 12)
local turn_key, copy_key = P .. 'pool:turn:' .. tag, P .. 'pool:job:' .. tag
local record_key = P .. 'worker:' .. id

local last, pause, any_requeued, tracked = unpack(call('MGET', turn_key,
  P .. 'pause-all-workers', P .. 'pool:requeued', status_key and P .. status_key or turn_key))
if not last then return UNREGISTERED end
-- A repeat, after a lost reply, changes nothing and gets the job that the first one took.
if tonumber(number) <= tonumber(last) then return call('GET', copy_key) or REPEATED end

-- An empty plan is a plain success, which only has to be counted.
if plan and plan ~= '' then
  local went = library().settle(id, tag, false, unpack(ARGV, 10))
  call('MSET', turn_key, number)
  any_requeued = any_requeued or went == 'requeued'
end

local taking = stamp ~= '' and not (pause and string.match(string.lower(pause), '^%s*true%s*$'))
local listed = known_queues ~= '' and tonumber(try('SCARD', P .. 'queues'))
local outdated = listed and listed ~= tonumber(known_queues)

local head, payload, trouble
local i, queues = 1, taking and not outdated and #KEYS or 0
while i <= queues and not head do
  -- EXISTS passes over many empty queues for the price of a few LPOPs.
  if i % 32 == 1 and queues - i > 4
      and call('EXISTS', unpack(KEYS, i, math.min(i + 31, queues))) == 0 then
    i = i + 32
  else
    payload = try('LPOP', KEYS[i])
    if type(payload) == 'string' then
      local before = any_requeued and library().claim_interruptions(payload)
      head = '{"queue":' .. cjson.encode(string.sub(KEYS[i], #P + #'queue:' + 1)) .. stamp
        .. (before and '"interruptions":' .. before .. ',' or '') .. '"payload":'
    elseif payload then
      -- A key of the wrong type must not starve the queues behind it.
      trouble = payload.err .. ' (' .. KEYS[i] .. ')'
    end
    i = i + 1
  end
end

local record
if head and #payload < 4096 then
  record = head .. payload .. '}'
  call('MSET', turn_key, number, record_key, record, copy_key, record)
elseif head then
  -- Lua hashes every byte of each string that it makes, so a large one stays in pieces.
  record = {head, payload, '}'}
  call('MSET', turn_key, number, record_key, head)
  call('APPEND', record_key, payload)
  call('APPEND', record_key, '}')
  call('COPY', record_key, copy_key, 'REPLACE')
else
  call('DEL', record_key, copy_key)
  call('MSET', turn_key, number)
end
if plan == '' then count(id, 'processed') end
if plan == '' and pid_key then
  call('DEL', P .. pid_key)
  if tracked then library().set_status(status_key, 4, ARGV[13]) end
end

-- For a reused child, do what mark_running.lua would, and spare it the round trip.
-- The pattern is php-resque's own spelling, as in php.py.
if head and pid ~= '0' then
  local start = string.find(payload, '],"id"', -160, true) or #payload
  local job, rest = string.match(payload, '^%],"id":"(%w+)"(.*)}$', start)
  rest = job and string.gsub(rest, ',"queue_time":[%d.]+$', '')
  local prefix = job and (rest == '' and '' or string.match(rest, '^,"prefix":"([%w_]*)"$'))
  if prefix then
    local key = 'job:' .. (prefix == '' and job or prefix .. '_' .. job) .. ':status'
    call('SET', P .. 'job:' .. job .. ':pid', pid)
    if call('EXISTS', P .. key) == 1 then library().set_status(key, 2) end
  end
end

if record then
  if waiting == '1' then library().leave_wait_list(wait_list, tag) end
  return record
elseif trouble or not taking then
  library().leave_wait_list(wait_list, tag)
  return trouble and redis.error_reply(trouble) or WATCH
elseif outdated then
  return NEW_QUEUES
end
return library().join_wait_list(wait_list, tag) and WATCH or REST
