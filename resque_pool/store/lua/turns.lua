-- One turn of a worker with many slots: settle those whose jobs have ended, then fill those that
-- are free. The rest of ARGV: the slots of plain successes, and the free slots, each as a JSON
-- list; then for each other job its slot, and its Outcome in six parts.
-- Returns a list: FULL, or the reason from wait.lua; and then for each queue that gave jobs
-- its name, the payloads and how often each has been requeued.
-- The jobs are in the free slots, in order.
local FULL = 6

-- After a lost reply, the worker reads the records for itself.
if repeated then return REPEATED end

local succeeded, free = cjson.decode(ARGV[11]), cjson.decode(ARGV[12])
-- A slot's number goes after the host's name, and so does that in the stamp's `worker`.
local host, rest = string.match(id, '^(.-~)1(:.*)$')
local stamp_start, stamp_end = string.match(stamp, '^(.*~)1(:.*)$')

-- This is all that could fail in `settle`, and it must not fail between two of them.
if ARGV[13] then call('LLEN', P .. 'failed') end
for i = 13, #ARGV, 7 do
  local went = library().settle(host .. ARGV[i] .. rest, tag, false, unpack(ARGV, i + 1, i + 6))
  any_requeued = any_requeued or went == 'requeued'
end

if any_holds then
  local ids = {}
  for i, slot in ipairs(succeeded) do ids[i] = host .. slot .. rest end
  for i = 13, #ARGV, 7 do ids[#ids + 1] = host .. ARGV[i] .. rest end
  gate = open_gate(ids)
end

local reply, records, large, filled = {FULL}, {turn_key, number}, {}, 0
local record_start, position = P .. 'worker:' .. host, 0
while filled < #free do
  local found, queue, payloads = pop(position + 1, tostring(#free - filled))
  if not found then break end
  local start, requeues = '{"queue":' .. cjson.encode(queue) .. stamp_start, {}
  for i, payload in ipairs(payloads) do
    local slot, middle = free[filled + i], '"payload":'
    if any_requeued then
      requeues[i] = library().claim_interruptions(payload) or 0
      if requeues[i] > 0 then middle = '"interruptions":' .. requeues[i] .. ',' .. middle end
    end
    if gate then gate.take_place(host .. slot .. rest, queue) end
    local key = record_start .. slot .. rest
    records[#records + 1] = key
    if #payload < LARGE then
      records[#records + 1] = start .. slot .. stamp_end .. middle .. payload .. '}'
    else
      records[#records + 1], large[key] = start .. slot .. stamp_end .. middle, payload
    end
  end
  position, filled = found, filled + #payloads
  reply[#reply + 1] = {queue, payloads, requeues}
end

-- The worker lists these first among the free slots, so the first `filled` get new records.
local cleared = {}
for i = filled + 1, #succeeded do cleared[#cleared + 1] = record_start .. succeeded[i] .. rest end
if cleared[1] or filled == 0 then call('DEL', P .. 'pool:nothing', unpack(cleared)) end
call('MSET', unpack(records))
for key, payload in pairs(large) do
  call('APPEND', key, payload)
  call('APPEND', key, '}')
end
if gate then gate.free_the_rest() end
if succeeded[1] then
  try('INCRBY', P .. 'stat:processed', tostring(#succeeded))
  local counter = P .. 'stat:processed:' .. host
  for i = 1, #succeeded do try('INCR', counter .. succeeded[i] .. rest) end
end

-- Even with room for more, it goes to the back of the wait list, so that work is shared out.
if filled > 0 and waiting == '1' then library().leave_wait_list(wait_list, tag) end
if filled > 0 and filled == #free then return reply end
