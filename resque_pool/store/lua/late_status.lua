-- php-resque queues a job before it creates its status, and a quick job can be over by then.
-- ARGV: for each job that has succeeded, its status key and its result.
for i = 2, #ARGV, 2 do
  local status = redis.pcall('GET', P .. ARGV[i])
  if type(status) == 'string' and string.find(status, '^{"status":1') then
    set_status(ARGV[i], 4, ARGV[i + 1])
  end
end
