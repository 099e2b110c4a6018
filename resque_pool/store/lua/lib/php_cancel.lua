-- Gives `cancel(name)`, for a job that has only php-resque's status. The name is its id, after any
-- prefix. Returns whether the job had yet to end.
return function(name)
  local status = try('GET', P .. 'job:' .. name .. ':status')
  if type(status) ~= 'string' or not string.find(status, '^{"status":[12]') then return false end
  local prefix, id = string.match(name, '^(.-)_?([^_]*)$')
  for _, worker in ipairs(try('HKEYS', P .. 'pool:workers')) do
    local ending = try('GETRANGE', P .. 'worker:' .. worker, -300, -1)
    if type(ending) == 'string' and string.find(ending, '"id":"' .. id .. '"', 1, true) then
      return require('stop').ask(worker)
    end
  end
  if not string.find(status, '^{"status":1') then return false end
  -- Its queue is not known, so this record waits for whichever turn pops the job.
  call('HSET', P .. 'pool:id:' .. id, 'state', 'cancelled')
  require('basics').keep_until(P .. 'pool:id:' .. id, require('basics').now() + 30 * 86400)
  require('php_status')(id, prefix, 'cancelled', {})
  return true
end
