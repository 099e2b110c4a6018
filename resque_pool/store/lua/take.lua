-- What a turn of one slot and a turn of many have in common. KEYS are the worker's queues, in
-- order; or only the first of them, if `more` is '1'.
local WATCH, REST, UNREGISTERED, NEW_QUEUES, REPEATED, MORE = 0, 1, 2, 3, 4, 5

-- Lua hashes every byte of each string that it makes, so a large record is written in pieces.
local LARGE = 4096

local id, tag, wait_list, waiting, known_queues, more, stamp, pid, number = unpack(ARGV, 2, 10)
local turn_key = P .. 'pool:turn:' .. tag
-- `tracked` is the status of the PHP job that a single slot is settling.
local last, pause, any_requeued, any_holds, any_seen, tracked = unpack(call('MGET', turn_key,
  P .. 'pause-all-workers', P .. 'pool:requeued', P .. 'pool:holds:changes', P .. 'pool:seen:any',
  pid ~= '' and ARGV[12] and P .. ARGV[12] or turn_key))
if not last then return UNREGISTERED end
local repeated = tonumber(number) <= tonumber(last)

local taking = stamp ~= '' and not (pause and string.match(string.lower(pause), '^%s*true%s*$'))
local listed = known_queues ~= '' and tonumber(try('SCARD', P .. 'queues'))
local outdated = listed and listed ~= tonumber(known_queues)
local trouble, gate

-- Pops up to `count` jobs from the first queue that has any, from KEYS[i] on.
-- Returns its position, its name and the payloads.
local function pop(i, count)
  local queues = taking and not outdated and #KEYS or 0
  while i <= queues do
    -- EXISTS passes over many empty queues for the price of a few LPOPs.
    if i % 32 == 1 and queues - i > 4 and queues > 8
        and call('EXISTS', unpack(KEYS, i, math.min(i + 31, queues))) == 0 then
      i = i + 32
    else
      local payloads
      if gate then payloads = gate.pop(KEYS[i], count) else payloads = try('LPOP', KEYS[i], count) end
      if payloads and payloads[1] then
        local queue = string.sub(KEYS[i], #P + #'queue:' + 1)
        -- See look_at_queues.lua.
        if any_seen then try('HINCRBY', P .. 'pool:taken', queue, payloads[2] and #payloads or '1') end
        return i, queue, payloads
      elseif payloads and payloads.err then
        -- A key of the wrong type must not starve the queues behind it.
        trouble = payloads.err .. ' (' .. KEYS[i] .. ')'
      end
      i = i + 1
    end
  end
end

