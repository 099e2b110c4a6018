"""What ids, records, unique jobs, batches and tenants cost, each beside plain jobs."""

import contextlib
import importlib
import time
from functools import partial

import resque_pool
from benchmarks import systems
from benchmarks.measures import drain
from resque_pool import JobFunction


@contextlib.contextmanager
def longest_command(redis, figures):
    redis.config_set("slowlog-log-slower-than", 500)
    redis.config_set("slowlog-max-len", 100_000)
    redis.slowlog_reset()
    yield
    durations = (entry["duration"] for entry in redis.slowlog_get(100_000))
    figures["ms, longest stall of Redis"] = max(durations, default=0) / 1000


def kind_of_job(system, count, options, in_batch=False):
    """Without options, `Client` enqueues them, which gives them no id."""
    stage, figures = system.stage, {}
    resque_pool.configure(stage.server.url)
    work = importlib.import_module("async_work" if "async" in system.app else "work")
    function = JobFunction(work.tiny, queue="q", **options or {})
    enqueue = system.sender("tiny") if options is None else function.enqueue
    many = (
        partial(stage.client.enqueue_many, "q", "tiny")
        if options is None
        else function.enqueue_many
    )
    with longest_command(stage.redis, figures):
        with resque_pool.batch() if in_batch else contextlib.nullcontext():
            before, began = stage.redis.info("memory")["used_memory"], time.monotonic()
            for number in range(count // 10):
                enqueue(-1 - number)
            middle = time.monotonic()
            many([number] for number in range(count - count // 10))
        figures["enqueues/s, one at a time"] = count // 10 / (middle - began)
        figures["enqueues/s, in bulk"] = (count - count // 10) / (time.monotonic() - middle)
        figures["bytes a job"] = (stage.redis.info("memory")["used_memory"] - before) / count
        system.start(2)
        figures |= drain(stage, count)
    return figures


def tenants(system, count, queues, busy, **settings):
    stage = system.stage
    stage.redis.sadd("resque:queues", *(f"tenant_{n}" for n in range(queues)))
    for number in range(0, queues, queues // busy):
        stage.client.enqueue_many(f"tenant_{number}", "tiny", [()] * (count // busy))
    system.start(2, queues="tenant_*", **settings)
    return drain(stage, count)


def _kinds(system, count):
    return [
        (system.having(name=f"resque-pool, {name}"), kind_of_job, (count, *how))
        for name, *how in [
            ("no id", None),
            ("an id", {}),
            ("tracked", {"track": True}),
            ("unique", {"unique": True}),
            ("a batch", {}, True),
        ]
    ]


def _tenants(system, count):
    capped = {"limits": {"tenant_*": {"running": 100}}}
    return [
        (system.having(name=f"resque-pool, {name}"), partial(tenants, **settings), (count, *shape))
        for name, shape, settings in [
            ("one queue", (1, 1), {}),
            ("100 of 5,000", (5000, 100), {"order": "fair"}),
            ("1 of 5,000", (5000, 1), {"order": "fair"}),
            ("with limits", (5000, 100), {"order": "fair", **capped}),
        ]
    ]


CASES = {
    "records, a reused child": _kinds(systems.ReusingPool, 100_000),
    "records, 5 slots": _kinds(systems.AsyncPool, 100_000),
    "records, a fork for each": _kinds(systems.Pool, 2000),
    "tenants, a reused child": _tenants(systems.ReusingPool, 50_000),
    "tenants, 5 slots": _tenants(systems.AsyncPool, 100_000),
}
