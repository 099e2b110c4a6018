local WEEK = 7 * 86400

-- How often this payload has been requeued. The count is kept beside the job rather than in
-- it, so that payloads stay byte for byte as their clients wrote them.
local function claim_interruptions(payload)
  local times = call('LPOP', P .. 'pool:requeued:' .. redis.sha1hex(payload))
  if times and call('DECR', P .. 'pool:requeued') <= 0 then
    call('DEL', P .. 'pool:requeued')
  end
  return tonumber(times)
end

local function requeue(plan, payload)
  local times = plan.before
  if plan.external then times = claim_interruptions(payload) or 0 end
  times = times + plan.cost
  if times > plan.limit then return false end
  call('LPUSH', P .. 'queue:' .. plan.queue, payload)
  call('SADD', P .. 'queues', plan.queue)
  if times > 0 then
    local marks = P .. 'pool:requeued:' .. redis.sha1hex(payload)
    call('LPUSH', marks, times)
    call('EXPIRE', marks, WEEK)
    call('INCR', P .. 'pool:requeued')
    call('EXPIRE', P .. 'pool:requeued', WEEK)
  end
  return true
end

-- Attempts are counted outside the payload too, since Ruby's scheduler drops unknown fields.
-- Identical jobs share a tally, with a member for each: any of them may claim one that is due.
local function retry(plan, item)
  local tally, time = P .. 'pool:tries:' .. plan.tally, now()
  local member = call('ZRANGEBYSCORE', tally, '-inf', time, 'LIMIT', 0, 1)[1]
  local tries = member and tonumber(string.match(member, '^%d+')) or 0
  if member then call('ZREM', tally, member) end
  if item == '' or tries >= plan.limit then return false end
  local delay = math.min(plan.delay * plan.growth ^ tries, math.max(plan.delay, 86400))
  local due = postpone(item, time + delay)
  call('ZADD', tally, due, string.format('%d:%.6f', tries + 1, time))
  call('EXPIRE', tally, math.max(call('TTL', tally), math.ceil(delay) + WEEK))
  return true
end

-- Ruby's RedisMultiQueue backend has a list for each queue.
local function failed_list(id, queue)
  local owner = call('HGET', P .. 'pool:workers', id)
  if not (owner and cjson.decode(owner).per_queue) then return 'failed' end
  call('SADD', P .. 'failed_queues', queue .. '_failed')
  return queue .. '_failed'
end

-- Carries out an Outcome (see outcome.py), and says where the job went.
local function settle(id, tag, external, json, status_key, pid_key, _, entry, again)
  write_even_if_full()
  local plan, went, status = cjson.decode(json), 'done', 4
  local hooked, turn = unpack(call('MGET', P .. 'pool:hooks:' .. tag, P .. 'pool:turn:' .. tag))
  -- Once the app has been told that a job failed, an interruption no longer requeues it.
  if hooked and hooked == turn then plan.requeue = nil end
  if plan.requeue then plan.requeue.external = external end
  if plan.requeue and requeue(plan.requeue, again) then
    went, status = 'requeued', 1
  elseif plan.retry and retry(plan.retry, again) then
    went, status = 'postponed', 1
  else
    if plan.failed then
      -- There is no entry if the app's own failure backend keeps them somewhere else.
      if entry ~= '' then call('RPUSH', P .. failed_list(id, plan.failed), entry) end
      count(id, 'failed')
      went, status = 'failed', 3
    end
    count(id, 'processed')
  end
  call('DEL', P .. 'worker:' .. id, P .. 'pool:job:' .. tag)
  if pid_key ~= '' then call('DEL', P .. pid_key) end
  set_status(status_key, status)
  return went
end

