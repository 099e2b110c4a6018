-- One turn of a worker: settle its last job, then take and record the next.
-- KEYS are its queues, in order. Returns the new record, or one of these:
local WATCH, REST, UNREGISTERED, NEW_QUEUES, REPEATED = 0, 1, 2, 3, 4

local id, tag, line, number, stamp = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local in_line, known_queues, plan = ARGV[7] == '1', ARGV[8], ARGV[9]
local turn_key, record_key = P .. 'pool:turn:' .. tag, P .. 'worker:' .. id
local copy_key = P .. 'pool:job:' .. tag

local state = call('MGET', turn_key, P .. 'pause-all-workers', P .. 'pool:requeued')
if not state[1] then return UNREGISTERED end
-- A repeat, after a lost reply, changes nothing and gets the job that the first one took.
if tonumber(number) <= tonumber(state[1]) then return call('GET', copy_key) or REPEATED end

local any_requeued = state[3]
if not plan then
  call('DEL', record_key, copy_key)
elseif settle(id, tag, plan, ARGV[10], ARGV[11]) == 'requeued' then
  any_requeued = true
end
call('MSET', turn_key, number)  -- as below, so an ACL that forbids it stops us before the pop

local trouble
local function pop()
  -- EXISTS passes over many empty queues for the price of a few LPOPs.
  for first = 1, #KEYS, 32 do
    local last = math.min(first + 31, #KEYS)
    if last - first < 4 or call('EXISTS', unpack(KEYS, first, last)) > 0 then
      for i = first, last do
        local payload = redis.pcall('LPOP', KEYS[i])
        if type(payload) == 'string' then
          return string.sub(KEYS[i], #P + #'queue:' + 1), payload
        end
        -- A key of the wrong type must not starve the queues behind it.
        if payload then trouble = payload.err .. ' (' .. KEYS[i] .. ')' end
      end
    end
  end
end

local paused = state[2] and string.match(string.lower(state[2]), '^%s*true%s*$')
if stamp == '' or paused then
  leave_line(line, tag)
  return WATCH
end
if known_queues ~= '' and call('SCARD', P .. 'queues') ~= tonumber(known_queues) then
  return NEW_QUEUES
end

local queue, payload = pop()
if not queue then
  if not trouble then return join_line(line, tag) and WATCH or REST end
  leave_line(line, tag)
  return redis.error_reply(trouble)
end

local interruptions = any_requeued and claim_interruptions(payload)
local record = '{"queue":' .. cjson.encode(queue) .. stamp
  .. (interruptions and '"interruptions":' .. interruptions .. ',' or '')
  .. '"payload":' .. payload .. '}'
call('MSET', record_key, record, copy_key, record)
if in_line then leave_line(line, tag) end
return record
