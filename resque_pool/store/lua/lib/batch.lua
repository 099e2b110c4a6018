-- Gives `join(batch, id)`, `leave(batch, id, state)` and `abandon(batch, why)`. Nothing here may fail.
--
-- A batch has a record beside the jobs', with state, total, failed, cancelled and its `then`. Its
-- members that have yet to end are in a set, and so is '' until its block has ended.
local batch = {}

local function keys_of(id) return P .. 'pool:id:' .. id, P .. 'pool:members:' .. id end

function batch.join(id, member)
  local key, members = keys_of(id)
  if try('SADD', members, member) ~= 1 then return end
  -- A unique job may stand for its twins in further batches.
  local record = keys_of(member)
  if call('HSETNX', record, 'batch', id) == 0 then
    call('HSET', record, 'also_in', (call('HGET', record, 'also_in') or '') .. ' ' .. id)
  end
  try('HINCRBY', key, 'total', 1)
end

-- `then` is stored as the parts of its payload around the counts. See batches.py.
local function enqueue_then(id, record)
  local plan = cjson.decode(record['then'])
  local payload = string.format('%s,"total":%d,"failed":%d,"cancelled":%d%s',
    plan.head, record.total, record.failed, record.cancelled, plan.tail)
  return require('add')(plan.queue, payload, plan.id, plan).err
end

function batch.leave(id, member, state)
  local key, members = keys_of(id)
  if try('SREM', members, member) ~= 1 then return end
  if state ~= 'done' then try('HINCRBY', key, state, 1) end
  if call('EXISTS', members) == 1 then return end
  local tracked = require('tracked')
  local record = tracked.read(id, 'then', 'total', 'failed', 'cancelled', 'error', 'cancelling')
  if not record then return end
  local trouble = record.error or (record['then'] and enqueue_then(id, record))
  local ending = trouble and 'failed' or record.cancelling and 'cancelled' or 'done'
  tracked.move(id, ending, {error = trouble or nil})
end

-- Its members go on, but its `then` never comes.
function batch.abandon(id, why)
  local key, members = keys_of(id)
  if try('SISMEMBER', members, '') ~= 1 then return end
  call('HSET', key, 'error', why)
  batch.leave(id, '', 'done')
end

return batch
