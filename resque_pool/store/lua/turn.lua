-- One turn of a worker: it settles the slots whose jobs have ended, and then fills free ones.
-- KEYS are the worker's queues in order, or only the first of them if `more` is '1'. After the
-- arguments below, each slot has its id, its name as JSON and a plan, which is '' if it has no job.
-- A plan is followed by the job's id and result and, unless it is '{}', by an entry and `again`:
-- see Outcome in outcome.py. The first `wanted` slots may be filled.
-- Returns what the worker should do next, and then for each job that it took the slot's position,
-- the queue, the payload, how often it has been requeued, and its id.
local WATCH, REST, UNREGISTERED, NEW_QUEUES, REPEATED, MORE, FULL = 0, 1, 2, 3, 4, 5, 6

-- Lua hashes every byte of each string that it makes, so a large record is written in pieces.
local LARGE = 4096

-- `stamp` is the time as a record has it, or '' to take nothing. `pid` is of a reused PHP child.
local tag, wait_list, copied, waiting, known_queues, more, stamp, pid, number, wanted =
  unpack(ARGV, 2, 11)
local job, turn_key = require('job'), P .. 'pool:turn:' .. tag
local copy_key = copied == '1' and P .. 'pool:job:' .. tag
local last, pause, any_requeued, any_holds, any_seen = unpack(call('MGET', turn_key,
  P .. 'pause-all-workers', P .. 'pool:requeued', P .. 'pool:holds:changes', P .. 'pool:seen:any'))
if not last then return {UNREGISTERED} end
wanted = tonumber(wanted)

-- Where each slot's arguments begin.
local slots, at = {}, 12
while ARGV[at] do
  local plan = ARGV[at + 2]
  slots[#slots + 1] = at
  at = at + (plan == '' and 3 or plan == '{}' and 5 or 7)
end

-- A repeat, after a lost reply, changes nothing and gets the jobs that the first one took.
if tonumber(number) <= tonumber(last) then
  local reply = {REPEATED}
  for position = 1, wanted do
    local text = call('GET', copy_key or P .. 'worker:' .. ARGV[slots[position]])
    local fields, payload = require('record').read(text or '')
    local found = {position, fields.queue, payload, fields.interruptions or 0, job.identify(payload)}
    for i = 1, fields.queue and #found or 0 do reply[#reply + 1] = found[i] end
  end
  return reply
end

local ended = any_holds and {}
for _, at in ipairs(slots) do
  local plan = ARGV[at + 2]
  if plan ~= '' and plan ~= '{}' then
    -- This is all that could fail in `settle`, and it must not fail between two of them.
    if slots[2] then call('LLEN', P .. 'failed') end
    local went = require('settle').settle(ARGV[at], tag, false, unpack(ARGV, at + 2, at + 6))
    any_requeued = any_requeued or went == 'requeued'
  end
  if ended and plan ~= '' then ended[#ended + 1] = ARGV[at] end
end

local gate = ended and require('admit')(ended)
local taking = stamp ~= '' and not (pause and string.match(string.lower(pause), '^%s*true%s*$'))
local listed = known_queues ~= '' and tonumber(try('SCARD', P .. 'queues'))
local outdated = listed and listed ~= tonumber(known_queues)
local reply, writes, filled, large, trouble = {FULL}, {turn_key, number}, 0, nil, nil

local i, queues = 1, taking and not outdated and #KEYS or 0
while filled < wanted and i <= queues do
  -- EXISTS passes over many empty queues for the price of a few LPOPs.
  if i % 32 == 1 and queues - i > 4 and queues > 8
      and call('EXISTS', unpack(KEYS, i, math.min(i + 31, queues))) == 0 then
    i = i + 32
  else
    local queue = string.sub(KEYS[i], #P + #'queue:' + 1)
    local count, payloads = filled == 0 and ARGV[11] or wanted - filled, nil
    if gate then payloads = gate.pop(KEYS[i], queue, count) else payloads = try('LPOP', KEYS[i], count) end
    -- A key of the wrong type must not starve the queues behind it.
    if payloads and payloads.err then trouble = payloads.err .. ' (' .. KEYS[i] .. ')' end
    if payloads and payloads[1] then
      -- See look_at_queues.lua.
      if any_seen then try('HINCRBY', P .. 'pool:taken', queue, payloads[2] and #payloads or '1') end
      local start = '{"queue":' .. cjson.encode(queue) .. stamp
      for _, payload in ipairs(payloads) do
        filled = filled + 1
        local id, name = ARGV[slots[filled]], ARGV[slots[filled] + 1]
        local before = any_requeued and require('settle').claim_interruptions(payload)
        local middle = before and ',"interruptions":' .. before .. ',"payload":' or ',"payload":'
        local key, n, w = P .. 'worker:' .. id, #reply, #writes
        if #payload < LARGE then
          writes[w + 1], writes[w + 2] = key, start .. name .. middle .. payload .. '}'
          if copy_key then writes[w + 3], writes[w + 4] = copy_key, writes[w + 2] end
        else
          writes[w + 1], writes[w + 2], large = key, start .. name .. middle, large or {}
          large[key] = payload
        end
        if gate then gate.take_place(id, queue) end
        reply[n + 1], reply[n + 2], reply[n + 3] = filled, queue, payload
        reply[n + 4], reply[n + 5] = before or 0, job.identify(payload)
      end
    end
    i = i + 1
  end
end

-- With nothing popped yet, a full Redis would refuse any other first write.
if filled == 0 then call('DEL', copy_key or P .. 'pool:nothing') end
call('MSET', unpack(writes))
if large then
  for key, payload in pairs(large) do
    call('APPEND', key, payload)
    call('APPEND', key, '}')
    if copy_key then call('COPY', key, copy_key, 'REPLACE') end
  end
end
if gate then gate.free_the_rest() end

local successes = 0
for position, at in ipairs(slots) do
  if ARGV[at + 2] == '{}' then
    successes = successes + 1
    if position > filled then call('DEL', P .. 'worker:' .. ARGV[at]) end
    try('INCR', P .. 'stat:processed:' .. ARGV[at])
    job.move(ARGV[at + 3], 'done', ARGV[at + 4])
  end
end
if successes > 0 then try('INCRBY', P .. 'stat:processed', successes == 1 and '1' or successes) end
for n = 6, #reply, 5 do job.move(reply[n], 'running', pid) end

-- Even with room for more, a worker goes to the back of the wait list, so that work is shared out.
local idle = filled < wanted and taking and not trouble
if waiting == '1' and (filled > 0 or not idle) then require('wait_list').leave(wait_list, tag) end
if filled > 0 and filled == wanted then return reply end

local code = WATCH
if taking and outdated then
  code = NEW_QUEUES
elseif taking and more == '1' then
  code, trouble = MORE, nil
elseif idle and not require('wait_list').join(wait_list, tag) then
  code = REST
end
-- With the queues that are held, and what tells the worker that they may no longer be.
reply[1] = {code, filled == 0 and trouble or '', gate and gate.held or {},
  gate and call('GET', P .. 'pool:holds:changes') or '', gate and math.ceil(gate.delay * 1000) or -1}
return reply
