-- Starts every script. ARGV[1] is the namespace with its colon, and every key begins with it.
--
-- Resque's keys:
--   queues                  set of queue names
--   queue:NAME              list of payloads
--   workers                 set of worker ids
--   workers:heartbeat       hash: id -> time
--   worker:ID               the record of the job that the worker is running
--   worker:ID:started       time
--   stat:processed[:ID]     counter, which includes failures
--   stat:failed[:ID]        counter
--   failed                  list of entries
--   delayed_queue_schedule  sorted set of epoch seconds
--   delayed:SECOND          list of payloads with a "queue" field
--   timestamps:ITEM         set of the delayed lists that hold the item
-- Ours:
--   pool:workers            hash: id -> who owns the worker, and how to recover its job
--   pool:turn:TAG           the number of the worker's last turn
--   pool:job:TAG            a copy of its record, since php-resque deletes those of the dead
--   pool:idle:NAME          wait list: the tags of a group's idle workers
--   pool:wake:TAG           set when a worker reaches the front of that list
--   pool:requeued           how many requeued jobs have not been taken again
--   pool:requeued:SHA1      list: how often each such job with this payload was requeued
--   pool:tries:DIGEST       sorted set: attempts so far of identical jobs, by when each is due
--   pool:ticks              hash: schedule name -> its last tick
--
-- Payloads are never encoded here: cjson rounds big integers and turns [] into {}.
local P = ARGV[1]
local call = redis.call

