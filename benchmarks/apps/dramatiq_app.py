import os

import dramatiq
import work
from dramatiq.brokers.redis import RedisBroker

dramatiq.set_broker(RedisBroker(url=os.environ["REDIS_URL"], middleware=[]))
tiny, stamp = map(dramatiq.actor, (work.tiny, work.stamp))
