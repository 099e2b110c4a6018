-- ARGV: queues. For as many as it can do quickly, it returns the depth, how many may start, why
-- no more, the hold, the places taken, since when the first job has been seen, and that job's end.
-- A turn forgets what was seen of a queue that it takes from, since the next job may be identical.
local seen_key, time, reply, bytes = P .. 'pool:seen', now(), {}, 0
for i = 2, #ARGV do
  local queue = ARGV[i]
  local key, hold = P .. 'queue:' .. queue, hold_on(queue)
  local depth = tonumber(try('LLEN', key)) or 0
  local first = depth > 0 and call('LINDEX', key, 0) or ''
  local ending, since = string.sub(first, -600), time
  if depth == 0 then
    try('HDEL', seen_key, queue)
  else
    local mark = redis.sha1hex(#first .. string.sub(first, 1, 600) .. ending)
    local old = try('HGET', seen_key, queue)
    local was, deep, at = string.match(type(old) == 'string' and old or '', '^(%x+) (%d+) (.+)$')
    since = was == mark and depth >= tonumber(deep) and tonumber(at) or time
    try('HSET', seen_key, queue, string.format('%s %d %.3f', mark, depth, since))
  end
  local room, why, taken = depth, nil, 0
  if hold then
    room, why = room_for(queue, hold, math.max(math.min(depth, 1000), 1), 0)
    taken = tonumber(try('SCARD', P .. 'pool:running:' .. queue)) or 0
  end
  reply[i - 1] = {depth, why and math.min(room, depth) or depth, room == 0 and why or '',
    hold and cjson.encode(hold) or '{}', taken, string.format('%.3f', since), ending}
  bytes = bytes + #first
  if bytes > 1024 * 1024 then break end
end
try(call('EXISTS', seen_key) == 1 and 'INCR' or 'DEL', seen_key .. ':any')
return {string.format('%.3f', time), reply}
