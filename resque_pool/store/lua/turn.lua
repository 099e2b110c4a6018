-- One turn of a slot: settle its last job, then take and record the next. The rest of ARGV is
-- that job's Outcome. Returns the new record, or the reason from wait.lua.
local plan, status_key, pid_key = unpack(ARGV, 11, 13)
local record_key, copy_key = P .. 'worker:' .. id, P .. 'pool:job:' .. tag

-- A repeat, after a lost reply, changes nothing and gets the job that the first one took.
if repeated then return call('GET', copy_key) or REPEATED end

-- An empty plan is a plain success, which only has to be counted.
if plan and plan ~= '' then
  local went = library().settle(id, tag, false, unpack(ARGV, 11))
  call('MSET', turn_key, number)
  any_requeued = any_requeued or went == 'requeued'
end

gate = any_holds and open_gate({id})
local _, queue, payloads = pop(1, '1')
local payload = queue and payloads[1]
local before = queue and any_requeued and library().claim_interruptions(payload)
local head = queue and '{"queue":' .. cjson.encode(queue) .. stamp
  .. (before and '"interruptions":' .. before .. ',' or '') .. '"payload":'

local record
if head and #payload < LARGE then
  record = head .. payload .. '}'
  call('MSET', turn_key, number, record_key, record, copy_key, record)
elseif head then
  record = {head, payload, '}'}
  call('MSET', turn_key, number, record_key, head)
  call('APPEND', record_key, payload)
  call('APPEND', record_key, '}')
  call('COPY', record_key, copy_key, 'REPLACE')
else
  call('DEL', record_key, copy_key)
  call('MSET', turn_key, number)
end
if gate then
  if queue then gate.take_place(id, queue) else gate.free_the_rest() end
end
if plan == '' then count(id, 'processed') end
if plan == '' and pid_key then
  call('DEL', P .. pid_key)
  if tracked then library().set_status(status_key, 4, ARGV[14]) end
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
end
local reply
