-- Ends a turn that has left a slot empty, with the code that says what to do next.
local code = WATCH
if more == '1' and taking and not outdated then
  code = MORE
elseif trouble or not taking then
  library().leave_wait_list(wait_list, tag)
elseif outdated then
  code = NEW_QUEUES
elseif not library().join_wait_list(wait_list, tag) then
  code = REST
end
if reply and reply[2] then
  reply[1] = code
  return reply
end
return trouble and code ~= MORE and redis.error_reply(trouble) or code
