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
if gate and gate.held[1] and code <= REST then
  -- Which queues are held, and what tells the worker that they may no longer be.
  code = {code, gate.held, call('GET', P .. 'pool:holds:changes'), math.ceil(gate.delay * 1000)}
end
if trouble and code ~= MORE and not (reply and reply[2]) then return redis.error_reply(trouble) end
if not reply then return code end
reply[1] = code
return reply
