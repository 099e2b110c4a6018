import os

import async_work as work
from taskiq_redis import ListQueueBroker, RedisStreamBroker

URL = os.environ["REDIS_URL"]
lists = ListQueueBroker(URL)
streams = RedisStreamBroker(URL, consumer_id="0")
for broker in (lists, streams):
    for name, function in {"tiny": work.tiny, "hang": work.hang}.items():
        broker.register_task(function, name)
