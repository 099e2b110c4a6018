-- Gives `declare(holder, limits)` and `refresh_holds()`.
-- Each worker and manager declares its pool's limits for as long as it lives. With the paused
-- queues, the strictest of them make the holds that turns go by.
local basics, gate, record = require('basics'), require('gate'), require('record')

local function merge_holds()
  local holds = {}
  for _, json in ipairs(try('HKEYS', P .. 'pool:limits')) do
    local ok, limits = pcall(cjson.decode, json)
    for queue, limit in pairs(ok and type(limits) == 'table' and limits or {}) do
      local hold = holds[queue] or {}
      if limit.running then hold.running = math.min(limit.running, hold.running or math.huge) end
      if limit.rate then
        hold.rates, hold.most = hold.rates or {}, math.max(limit.rate[1], hold.most or 0)
        table.insert(hold.rates, limit.rate)
      end
      holds[queue] = hold
    end
  end
  for _, queue in ipairs(try('SMEMBERS', P .. 'pool:paused')) do
    holds[queue] = holds[queue] or {}
    holds[queue].paused = true
  end
  return holds
end

-- Jobs that were taken before their queue had a limit count against it too.
local function place_running_jobs(queues)
  for _, id in ipairs(try('HKEYS', P .. 'pool:workers')) do
    local head = try('GETRANGE', P .. 'worker:' .. id, 0, 4095)
    local queue = type(head) == 'string' and record.read(head).queue
    if queues[queue or false] and (basics.owner_of(id) or {line = ''}).line ~= '' then
      gate.take_place(id, queue)
    end
  end
end

local function refresh_holds()
  local holds, before, newly_capped = merge_holds(), {}, {}
  for _, queue in ipairs(try('HKEYS', P .. 'pool:holds')) do before[queue] = gate.hold_on(queue) end
  for queue, old in pairs(before) do
    local hold = holds[queue] or {}
    if old.running and not hold.running then
      for _, id in ipairs(try('SMEMBERS', P .. 'pool:running:' .. queue)) do
        gate.free_place(id, queue)
      end
    end
    -- Its starts are kept for the longest period, so that a restart grants no new allowance.
    if old.rates and not hold.rates and call('EXISTS', P .. 'pool:starts:' .. queue) == 1 then
      try('ZADD', P .. 'pool:expiring', math.ceil(basics.now()) + 3601, P .. 'pool:starts:' .. queue)
    end
  end
  call('DEL', P .. 'pool:holds', P .. 'pool:holds:changes')
  for queue, hold in pairs(holds) do
    call('HSET', P .. 'pool:holds', queue, cjson.encode(hold))
    if hold.rates then try('ZREM', P .. 'pool:expiring', P .. 'pool:starts:' .. queue) end
    newly_capped[queue] = hold.running and not (before[queue] or {}).running or nil
  end
  if next(newly_capped) then place_running_jobs(newly_capped) end
  if next(holds) then call('SET', P .. 'pool:holds:changes', string.format('%.0f', basics.now() * 1e6)) end
end

-- `limits` is JSON, or '' to withdraw. Safe to repeat.
local function declare(holder, limits)
  local old = try('HGET', P .. 'pool:declared', holder) or ''
  if type(old) ~= 'string' or old == limits then return end
  local changed = false
  if limits == '' then
    call('HDEL', P .. 'pool:declared', holder)
  else
    changed = call('HINCRBY', P .. 'pool:limits', limits, 1) == 1
    call('HSET', P .. 'pool:declared', holder, limits)
  end
  if old ~= '' and (tonumber(try('HINCRBY', P .. 'pool:limits', old, -1)) or 1) <= 0 then
    changed = call('HDEL', P .. 'pool:limits', old)
  end
  if changed then refresh_holds() end
end

return {declare = declare, refresh_holds = refresh_holds}
