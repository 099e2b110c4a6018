import asyncio
import json
import logging
import os
import sys

import async_work as work
from streaq import Worker

logging.disable(logging.INFO)
worker = Worker(
    redis_url=os.environ["REDIS_URL"],
    concurrency=int(os.environ.get("SLOTS", 1)),
    prefetch=int(os.environ.get("PREFETCH", 0)),
    anyio_kwargs={"use_uvloop": True},
)
tiny, hang = (
    worker.task(name=each.__name__, silent=True, ttl=0)(each) for each in (work.tiny, work.hang)
)


async def fill(count, job, args):
    async with worker:
        for start in range(0, count, 1000):
            batch = range(start, min(start + 1000, count))
            await worker.enqueue_many([globals()[job].enqueue(*args) for _ in batch])


if sys.argv[1:]:
    asyncio.run(fill(*json.loads(sys.argv[1])))
else:
    worker.run_sync()
