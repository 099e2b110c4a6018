-- Gives `settle`, which ends a job's run, and `claim_interruptions`.
local basics, job = require('basics'), require('job')
local now = basics.now
local WEEK = 7 * 86400

-- In place of EXPIRE, which would let a full Redis evict the key. See expire.lua.
local function keep_until(key, time)
  if call('EXISTS', key) == 0 then return try('ZREM', P .. 'pool:expiring', key) end
  try('PERSIST', key)
  try('ZADD', P .. 'pool:expiring', 'GT', math.ceil(time), key)
end

-- How often this payload has been requeued. The count is kept beside the job rather than in
-- it, so that payloads stay byte for byte as their clients wrote them.
local function claim_interruptions(payload)
  local marks = P .. 'pool:requeued:' .. redis.sha1hex(payload)
  local times = tonumber(try('LPOP', marks))
  if times then
    if (tonumber(try('DECR', P .. 'pool:requeued')) or 1) <= 0 then
      call('DEL', P .. 'pool:requeued')
    end
    keep_until(marks, 0)
    keep_until(P .. 'pool:requeued', 0)
  end
  return times
end

-- A job whose requeues can't be counted is not requeued, since that might never end.
local function requeue(plan, payload)
  local marks = P .. 'pool:requeued:' .. redis.sha1hex(payload)
  if type(try('LLEN', marks)) ~= 'number' then return false end
  local times = plan.before
  if plan.external then times = tonumber(call('LINDEX', marks, 0)) or 0 end
  times = times + plan.cost
  if times > plan.limit or require('push')(plan.queue, payload, true) then return false end
  if plan.external then claim_interruptions(payload) end
  if times > 0 then
    call('LPUSH', marks, times)
    if type(try('INCR', P .. 'pool:requeued')) ~= 'number' then
      call('MSET', P .. 'pool:requeued', 1)
    end
    keep_until(marks, now() + WEEK)
    keep_until(P .. 'pool:requeued', now() + WEEK)
  end
  return true
end

-- Attempts are counted outside the payload too. Identical jobs share a tally, with a member for
-- each: any of them may claim one that is due. Returns the tally's key, and that member.
local function find_tries(plan)
  local tally = P .. 'pool:tries:' .. plan.tally
  local found = try('ZRANGEBYSCORE', tally, '-inf', now(), 'LIMIT', 0, 1)
  if not found.err then return tally, found[1] end
end

local function retry(plan, item, tally, member)
  local tries, time = member and tonumber(string.match(member, '^%d+')) or 0, now()
  if item == '' or tries >= plan.limit then return false end
  local delay = math.min(plan.delay * plan.growth ^ tries, math.max(plan.delay, 86400))
  local due = require('postpone')(item, time + delay)
  if not due then return false end
  call('ZADD', tally, due, string.format('%d:%.6f', tries + 1, time))
  keep_until(tally, due + WEEK)
  return true
end

-- Ruby's RedisMultiQueue backend has a list for each queue.
local function failed_list(id, queue)
  local list = (basics.owner_of(id) or {}).per_queue and queue .. '_failed'
  local usable = list and type(try('LLEN', P .. list)) == 'number'
  return usable and type(try('SADD', P .. 'failed_queues', list)) == 'number' and list or 'failed'
end

local function count(id, what)
  -- A counter that someone has spoiled must not keep a job from being settled.
  try('INCR', P .. 'stat:' .. what)
  try('INCR', P .. 'stat:' .. what .. ':' .. id)
end

-- Carries out an Outcome (see outcome.py) for the slot with this id, and says where the job went.
-- `external` is true for a command's job.
local function settle(id, tag, external, json, job_id, result, entry, again)
  basics.write_even_if_full()
  local plan, went, state = cjson.decode(json), 'done', 'done'
  local hooked, turn = unpack(call('MGET', P .. 'pool:hooks:' .. tag, P .. 'pool:turn:' .. tag))
  -- Once the app has been told that a job failed, an interruption no longer requeues it.
  if hooked and hooked == turn then plan.requeue = nil end
  if plan.requeue then plan.requeue.external = external end
  local tally, member
  if plan.retry then tally, member = find_tries(plan.retry) end
  if plan.requeue and requeue(plan.requeue, again) then
    went, state, member = 'requeued', 'queued', nil
  elseif tally and retry(plan.retry, again, tally, member) then
    went, state = 'postponed', 'queued'
  else
    if plan.failed then
      -- There is no entry if the app's own failure backend keeps them somewhere else.
      if entry ~= '' then call('RPUSH', P .. failed_list(id, plan.failed), entry) end
      count(id, 'failed')
      went, state = 'failed', 'failed'
    end
    count(id, 'processed')
  end
  if member then
    try('ZREM', tally, member)
    keep_until(tally, 0)
  end
  call('DEL', P .. 'worker:' .. id, P .. 'pool:job:' .. tag)
  job.move(job_id, state, result)
  return went
end

return {settle = settle, claim_interruptions = claim_interruptions}
