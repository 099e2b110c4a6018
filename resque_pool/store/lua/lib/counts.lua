-- Gives what counts a job's interruptions and its tries while it waits to run again.
-- The counts are kept beside the job, so that payloads stay byte for byte as their clients wrote
-- them. Identical jobs share a key, and whichever is taken first claims a count from it.
local basics, counts, WEEK = require('basics'), {}, 7 * 86400

-- A total tells a turn whether it has to look for counts of that kind.
local function add_to_total(total, key, change, due)
  local sum = tonumber(try('INCRBY', total, change))
  if not sum then call('MSET', total, 1) elseif sum <= 0 then call('DEL', total) end
  basics.keep_until(key, (due or basics.now()) + WEEK)
  basics.keep_until(total, (due or basics.now()) + WEEK)
end

function counts.interruptions_key(payload)
  return P .. 'pool:requeued:' .. redis.sha1hex(payload)
end

function counts.keep_interruptions(key, times)
  call('LPUSH', key, times)
  add_to_total(P .. 'pool:requeued', key, 1, basics.now())
end

function counts.claim_interruptions(key)
  local times = tonumber(try('LPOP', key))
  if times then add_to_total(P .. 'pool:requeued', key, -1) end
  return times
end

-- Every job is hashed while any retry waits, so a large one goes by its ends, where any id is.
local function tries_key(payload)
  local ends = #payload > 8192
    and #payload .. string.sub(payload, 1, 4096) .. string.sub(payload, -4096)
  return P .. 'pool:attempts:' .. redis.sha1hex(ends or payload)
end

-- `tries` is JSON that Lua only carries. See Tries in record.py.
function counts.keep_tries(payload, tries, due)
  local key = tries_key(payload)
  local member = string.format('%s%.6f:%d', tries, basics.now(), tonumber(try('ZCARD', key)) or 0)
  if try('ZADD', key, due, member) == 1 then
    add_to_total(P .. 'pool:retrying', key, 1, math.max(due, basics.now()))
  end
end

-- Those of a job that is due between the two times. With `claim`, they are taken away.
function counts.tries(payload, from, to, claim)
  local key = tries_key(payload)
  local member = try('ZRANGEBYSCORE', key, from, to, 'LIMIT', 0, 1)[1]
  if member and claim then
    call('ZREM', key, member)
    add_to_total(P .. 'pool:retrying', key, -1)
  end
  return member and string.match(member, '^%b[]')
end

return counts
