-- php-resque queues a job before it creates its status, and we may take the job in between.
-- ARGV: the status that they should have by now; then each job's status key and result.
for i = 3, #ARGV, 2 do
  local status = try('GET', P .. ARGV[i])
  if type(status) == 'string' and string.find(status, '^{"status":1') then
    set_status(ARGV[i], tonumber(ARGV[2]), ARGV[i + 1])
  end
end
