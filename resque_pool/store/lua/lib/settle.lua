-- Gives `settle`, which ends a job's run.
local basics, counts, job = require('basics'), require('counts'), require('job')

-- A job whose requeues can't be counted is not requeued, since that might never end.
-- `external` is true for a command's job, whose count no turn has claimed.
local function requeue(plan, queue, payload, external)
  local key, times = counts.interruptions_key(payload), plan.before
  if type(try('LLEN', key)) ~= 'number' then return false end
  if external then times = tonumber(call('LINDEX', key, 0)) or 0 end
  times = times + plan.cost
  if times > plan.limit or require('push')(queue, payload, true) then return false end
  if external then counts.claim_interruptions(key) end
  if times > 0 then counts.keep_interruptions(key, times) end
  if plan.tries then counts.keep_tries(payload, plan.tries, 0) end
  return true
end

-- Returns the second that the job is due.
local function retry(plan, queue, payload)
  local delayed = require('delayed')
  local item = delayed.item(queue, payload)
  local due = delayed.postpone(item, basics.now() + plan.delay)
  if due then counts.keep_tries(select(2, delayed.destination(item)) or item, plan.tries, due) end
  return due
end

-- Ruby's RedisMultiQueue backend has a list for each queue.
local function failed_list(owner, queue)
  local list = owner.per_queue and queue .. '_failed'
  local usable = list and type(try('LLEN', P .. list)) == 'number'
  return usable and type(try('SADD', P .. 'failed_queues', list)) == 'number' and list or 'failed'
end

local function count(id, what)
  -- A counter that someone has spoiled must not keep a job from being settled.
  try('INCR', P .. 'stat:' .. what)
  try('INCR', P .. 'stat:' .. what .. ':' .. id)
end

local function fail(id, plan, entry)
  local owner = basics.owner_of(id) or {}
  -- There is no entry if the app's own failure backend keeps them somewhere else.
  if entry ~= '' then call('RPUSH', P .. failed_list(owner, plan.queue), entry) end
  count(id, 'failed')
  -- A Python app hears of it through a job, since the worker that knew of it may be dead.
  if plan.notice and owner.notices then
    require('push')(plan.queue, plan.notice .. entry .. ']}', true)
  end
end

-- Carries out an Outcome (see outcome.py) for the slot with this id, and says where the job went.
-- `dead` is the Owner of a worker that is being recovered, or false.
return function(id, tag, dead, json, ref, result, entry, payload)
  basics.write_even_if_full()
  local plan = cjson.decode(json)
  local went, about = 'done', {result = result, error = plan.error, trace = plan.trace}
  local hooks, turn, slot_hooks = unpack(
    call('MGET', P .. 'pool:hooks:' .. tag, P .. 'pool:turn:' .. tag, P .. 'pool:hooks:' .. id))
  -- Once the app has been told that a job failed, an interruption no longer requeues it.
  if slot_hooks or (hooks and hooks == turn) then
    plan.requeue = nil
    plan.notice = not dead and plan.notice  -- a living worker knows whether the hooks did run
  end
  -- A request to stop also holds for a job that fails, or loses its worker, before it is heard.
  if plan.cancelled or (plan.queue and require('stop').is_asked(id, tag)) then
    went, about = 'cancelled', {}
    try('HDEL', P .. 'pool:stop:' .. tag, id)
  elseif plan.requeue and requeue(plan.requeue, plan.queue, payload, dead and dead.line == '') then
    went = 'requeued'
  else
    about.due = plan.retry and retry(plan.retry, plan.queue, payload)
    went = about.due and 'scheduled' or plan.queue and 'failed' or 'done'
    if went == 'failed' then fail(id, plan, entry) end
    if not about.due then count(id, 'processed') end
  end
  call('DEL', P .. 'worker:' .. id, P .. 'pool:job:' .. tag, P .. 'pool:hooks:' .. id)
  about.only_on = plan.continued and id
  job.move(ref, about.only_on and 'scheduled' or went == 'requeued' and 'queued' or went, about)
  return went
end
