import os

import work
from huey import RedisHuey

huey = RedisHuey(url=os.environ["REDIS_URL"], results=False, blocking=True)
tiny, stamp = (huey.task()(each) for each in (work.tiny, work.stamp))
huey.on_startup()(work.ready)
