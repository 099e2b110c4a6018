import os

import redis
import rq
import work  # noqa: F401 - before the forks, as rq's docs advise

queue = rq.Queue("q", connection=redis.from_url(os.environ["REDIS_URL"]))

if __name__ == "__main__":
    rq.Worker([queue], connection=queue.connection).work(logging_level="ERROR")
