-- Writes a worker's records again, after Redis has lost its last turns. ARGV: its tag, whether
-- its record has a copy, the number of its last turn or '', and then each slot's id and record.
local gate, tag, copied, turn = require('gate'), unpack(ARGV, 2, 4)

for i = 5, #ARGV, 2 do
  local id, text = ARGV[i], ARGV[i + 1]
  local place, queue = try('HGET', P .. 'pool:places', id), require('record').read(text).queue
  call('DEL', P .. 'worker:' .. id, P .. 'pool:job:' .. tag)
  if type(place) == 'string' then gate.free_place(id, place) end
  if queue then
    call('SET', P .. 'worker:' .. id, text)
    if copied == '1' then call('SET', P .. 'pool:job:' .. tag, text) end
    if (gate.hold_on(queue) or {}).running then gate.take_place(id, queue) end
  end
end
if turn ~= '' then call('SET', P .. 'pool:turn:' .. tag, turn) end
