import importlib
import os

import redis
import rq

queue = rq.Queue("q", connection=redis.from_url(os.environ["REDIS_URL"]))

if __name__ == "__main__":
    importlib.import_module("shop.receipts")  # before the forks, as rq's docs advise
    worker = getattr(rq, os.environ.get("RQ_WORKER", "Worker"))
    worker([queue], connection=queue.connection).work(logging_level="ERROR")
