"""Measurements of this pool alone, away from the work that it was tuned on."""

import json
import threading
import time

import trustme

from benchmarks import measures
from benchmarks.measures import drain, megabytes, size
from resque_pool import Client
from tests.proxy import Proxy
from tests.support import RedisServer, free_port


def many_queues(system, count, queues):
    """The jobs are spread evenly, so a fetch passes half of the queues on average."""
    for number in range(queues):
        system.stage.client.enqueue_many(f"q{number:05}", "tiny", [()] * (count // queues))
    system.start(2, "*")
    return drain(system.stage, count)


def busy_first_queue(system, count, queues, new_each_second=0):
    """All the jobs are on the first of many queues, while the names of more may keep coming."""
    stage, done = system.stage, threading.Event()
    stage.redis.sadd("resque:queues", "q", *(f"r{number:05}" for number in range(queues - 1)))
    system.fill(count)

    def add_names():
        while new_each_second and not done.wait(0.002):
            due = int((time.monotonic() - began) * new_each_second)
            stage.redis.sadd(
                "resque:queues", *(f"s{n:05}" for n in range(max(0, due - 5), due + 1))
            )

    began, thread = time.monotonic(), threading.Thread(target=add_names)
    thread.start()
    try:
        system.start(2, "*")
        return drain(stage, count)
    finally:
        done.set()
        thread.join()


def long_run(system, count):
    stage = system.stage
    system.fill(count)
    system.start(2)
    began = stage.when(lambda: size(stage.done) >= count * 0.05, every=0.01)
    early = megabytes(stage)
    ended = stage.when(lambda: size(stage.done) >= count, every=0.01)
    return {"jobs/s": count * 0.95 / (ended - began), "MB gained": megabytes(stage) - early}


def distant(system, count):
    proxy = Proxy(system.stage.server.port, delay=0.001)
    try:
        return measures.throughput(system, count, env={"REDIS_URL": proxy.url})
    finally:
        proxy.close()


def over_tls(system, count):
    stage, port, ca = system.stage, free_port(), trustme.CA()
    pem, authority = stage.top / "server.pem", stage.top / "ca.pem"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    ca.cert_pem.write_to_path(authority)
    files = ("--tls-cert-file", pem, "--tls-key-file", pem)
    RedisServer(stage.top, "--tls-port", port, "--tls-auth-clients", "no", *files).start()
    url = f"rediss://127.0.0.1:{port}?ssl_ca_certs={authority}"
    Client(url).enqueue_many("q", "tiny", [()] * count)
    system.start(2, redis=url)
    return drain(stage, count)


def due_at_once(system, count):
    stage, redis = system.stage, system.stage.redis
    system.start(1, "idle")
    stage.when(system.ready)
    with redis.pipeline(transaction=False) as pipeline:
        for number in range(count):
            item = f'{{"class":"tiny","args":[{number}],"queue":"q"}}'
            pipeline.rpush("resque:delayed:1", item).sadd(f"resque:timestamps:{item}", "delayed:1")
        pipeline.execute()
    redis.config_set("slowlog-log-slower-than", 500)
    redis.config_set("slowlog-max-len", 10_000)
    redis.slowlog_reset()
    redis.zadd("resque:delayed_queue_schedule", {1: 1})
    began = stage.when(lambda: redis.llen("resque:queue:q"))
    ended = stage.when(lambda: redis.llen("resque:queue:q") == count, every=0.01)
    longest = max((entry["duration"] for entry in redis.slowlog_get(10_000)), default=0)
    return {"s": ended - began, "ms, longest stall of Redis": longest / 1000}


def failed_list(system, count):
    stage = system.stage
    entry = {"exception": "ValueError", "backtrace": ["x" * 80] * 10, "queue": "q"}
    for start in range(0, count, 1000):
        payloads = ({"class": "tiny", "args": [n]} for n in range(start, start + 1000))
        stage.redis.rpush(
            "resque:failed", *(json.dumps({"payload": p, **entry}) for p in payloads)
        )
    figures = {}
    for action in ("list", "retry"):
        began = time.monotonic()
        stage.cli("failed", action, "--all").check_returncode()
        figures[f"s to {action}"] = time.monotonic() - began
    return figures


def command_times(system):
    stage = system.stage
    system.start(2)
    stage.when(system.ready)
    commands = {
        "python alone": ("python", "-c", "pass"),
        "import resque_pool": ("python", "-c", "import resque_pool"),
        **{name: ("resque-pool", name) for name in ("--help", "check", "status", "failed")},
        "enqueue": ("resque-pool", "enqueue", "q", "tiny"),
        "resume": ("resque-pool", "resume"),
    }
    return {
        f"ms, {name}": measures.command_time(system, *argv)["ms"]
        for name, argv in commands.items()
    }
