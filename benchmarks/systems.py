"""How each system is started and fed, with results, logs and needless chatter off."""

import importlib
import json
import os
import time

from resque_pool import Client
from resque_pool.store import dialect
from resque_pool.store.dialect import Dialect
from tests.languages import install_php_resque
from tests.support import BIN


class System:
    needs = ()  # variables that name checkouts of what no registry has

    def __init__(self, stage):
        self.stage = stage

    @classmethod
    def having(cls, **members):
        """The same system with other settings."""
        return type(cls.__name__, (cls,), members)

    def module(self):
        return importlib.import_module(self.app)

    def fill(self, count, *args):
        enqueue = self.sender("tiny")
        for _ in range(count):
            enqueue(*args)

    def ready(self):
        """How many workers have become ready."""
        return self.stage.ready.stat().st_size


class Pool(System):
    name, app, settings = "resque-pool, forking", "pool_app", {}

    def start(self, workers, queues="q", env=None, **settings):
        self.stage.configure(f'"{queues}": {workers}', app=self.app, **self.settings | settings)
        return self.stage.spawn(BIN / "resque-pool", env=env)

    def sender(self, job):
        client = Client(self.stage.server.url)
        return lambda *args: client.enqueue("q", job, *args)

    def fill(self, count, *args, job="tiny"):
        self.stage.client.enqueue_many("q", job, [args] * count)

    def ready(self):
        return self.stage.redis.scard("resque:workers")


class ReusingPool(Pool):
    name, settings = "resque-pool, reusing", {"jobs_per_fork": "unlimited"}


class PreloadedPool(Pool):
    name, settings = "resque-pool, preloaded", {"preload": True}


class ThreadedPool(Pool):
    name, slots = "resque-pool, threads", 5

    def start(self, workers, **how):
        return super().start(workers, concurrency=self.slots, **how)


class AsyncPool(ThreadedPool):
    name, app = "resque-pool, async", "pool_async_app"


class Php(Pool):
    name, app = "resque-pool, forking", "php_app.php"

    def start(self, workers, **how):
        install_php_resque(self.stage.dir)
        return super().start(workers, **how)

    def sender(self, job):
        return lambda *args: self.stage.redis.rpush(
            "resque:queue:q", dialect.php_payload(job, args)
        )

    def fill(self, count, *args):
        """With ids, as php-resque's own client writes them."""
        for start in range(0, count, 500):
            batch = range(start, min(start + 500, count))
            self.stage.redis.rpush(
                "resque:queue:q", *(dialect.php_payload("tiny", args) for _ in batch)
            )


class ReusingPhp(Php):
    name, settings = "resque-pool, reusing", {"jobs_per_fork": "unlimited"}


class PhpPool(Php):
    name, needs = "php-resque-pool", ("TEST_PHP_RESQUE", "BENCH_PHP_POOL")
    ready = System.ready  # its workers prune one another from Redis as they start

    def start(self, workers):
        install_php_resque(self.stage.dir)
        self.stage.write("resque-pool.yml", f"q: {workers}")
        env = {"BENCH_PHP_POOL": os.environ["BENCH_PHP_POOL"]}
        return self.stage.spawn("php", "php_pool.php", env=env)


class Ruby(Pool):
    name, folder, job, settings = "resque-pool, forking", "ruby", "Tiny", {}
    needs = ("TEST_RUBY_RESQUE",)
    program = (BIN / "resque-pool",)

    def start(self, workers):
        self.stage.write(f"{self.folder}/resque-pool.yml", f"q: {workers}")
        where = self.stage.dir / self.folder
        return self.stage.spawn(*self.program, "-E", "production", cwd=where, env=self.settings)

    def sender(self, job):
        return super().sender(job.title())

    def fill(self, count, *args):
        name, args = Dialect(active_job=self.job == "TinyJob").call("q", self.job, args)
        self.stage.client.enqueue_many("q", name, [args] * count)


class RubyPool(Ruby):
    name, needs = "Ruby pool, forking", ("TEST_RUBY_RESQUE", "BENCH_RUBY_POOL")
    checkout = os.environ.get("BENCH_RUBY_POOL")
    program = ("ruby", f"-I{checkout}/lib", f"{checkout}/exe/resque-pool")


def ruby_pair(*, reusing=False, **members):
    """This pool and the Ruby pool, on the same app."""

    def vary(base):
        name = base.name.replace("forking", "reusing") if reusing else base.name
        settings = {"FORK_PER_JOB": "false"} if reusing else {}
        return base.having(name=name, settings=settings, **members)

    return vary(Ruby), vary(RubyPool)


class Rq(System):
    name, app = "rq, forking", "rq_app"

    def start(self, workers, env=None):
        for _ in range(workers):
            self.stage.spawn(BIN / "python", "rq_app.py", env=env)

    def sender(self, job):
        queue = self.module().queue
        return lambda *args: queue.enqueue(f"work.{job}", *args, result_ttl=0)


class Huey(System):
    name, app, kind = "Huey", "huey_app", "process"

    def start(self, workers, env=None):
        argv = ["-m", "huey.bin.huey_consumer", "huey_app.huey", "-q", "-n", "-k", self.kind]
        return self.stage.spawn(BIN / "python", *argv, "-w", workers, "-c", 1, env=env)

    def sender(self, job):
        return getattr(self.module(), job)


class Dramatiq(System):
    name, app, slots, prefetch = "Dramatiq", "dramatiq_app", 8, 100

    def start(self, workers):
        argv = [BIN / "dramatiq", "dramatiq_app", "-p", workers, "-t", self.slots]
        return self.stage.spawn(*argv, env={"dramatiq_queue_prefetch": str(self.prefetch)})

    def sender(self, job):
        return getattr(self.module(), job).send


class Celery(System):
    name, app, prefetch = "Celery", "celery_app", 4

    def start(self, workers):
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "-l", "error"]
        quiet += ["--prefetch-multiplier", self.prefetch]
        return self.stage.spawn(BIN / "celery", "-A", self.app, "worker", "-c", workers, *quiet)

    def sender(self, job):
        return getattr(self.module(), job).delay


class NodeResque(Pool):
    name = "node-resque"

    def start(self, workers):
        for _ in range(workers):
            self.stage.spawn("node", "node_app.js")


class Sidekiq(System):
    name, slots = "Sidekiq", 5

    def start(self, workers, env=None):
        argv = ["sidekiq", "-r", "./sidekiq_app.rb", "-c", self.slots, "-e", "production"]
        for _ in range(workers):
            self.stage.spawn(*argv, env=env)

    def fill(self, count, *args):
        job = {"class": "Tiny", "args": args, "queue": "default", "retry": True}
        job["created_at"] = job["enqueued_at"] = time.time()
        for start in range(0, count, 500):
            batch = range(start, min(start + 500, count))
            jobs = (json.dumps({**job, "jid": os.urandom(12).hex()}) for _ in batch)
            self.stage.redis.lpush("queue:default", *jobs)


class Taskiq(System):
    name, app, slots, broker, prefetch = "Taskiq", "taskiq_app", 32, "streams", 100

    def start(self, workers, env=None):
        argv = ["worker", f"{self.app}:{self.broker}", "-w", workers, "--log-level", "ERROR"]
        argv += ["--max-async-tasks", self.slots, "--max-prefetch", self.prefetch, "--no-parse"]
        return self.stage.spawn(BIN / "taskiq", *argv, env=env)

    def fill(self, count, *args, job="tiny"):
        broker = getattr(self.module(), self.broker)
        message = broker.find_task(job).kicker()._prepare_message(*args)
        with self.stage.redis.pipeline(transaction=False) as pipeline:
            for number in range(count):
                message.task_id = f"{number:032}"
                data = broker.formatter.dumps(message).message
                if self.broker == "lists":
                    pipeline.lpush("taskiq", data)
                else:
                    pipeline.xadd("taskiq", {"data": data})
            pipeline.execute()


class Streaq(System):
    name, app, slots, prefetch = "streaQ", "streaq_app", 32, 0

    def start(self, workers, env=None):
        settings = {"SLOTS": str(self.slots), "PREFETCH": str(self.prefetch), **(env or {})}
        for _ in range(workers):
            self.stage.spawn(BIN / "python", "streaq_app.py", env=settings)

    def fill(self, count, *args, job="tiny"):
        self.stage.spawn(BIN / "python", "streaq_app.py", json.dumps([count, job, args])).wait()


class PoolOfCommands(System):
    name = "resque-pool"

    def start(self, count, command):
        self.stage.configure(f"q: {count}", app=None, command=command)
        self.stage.spawn(BIN / "resque-pool")


class Circus(System):
    name = "circus"

    def start(self, count, command):
        top = self.stage.top
        self.stage.write(
            "circus.ini",
            f"""
            [circus]
            endpoint = ipc://{top}/control
            pubsub_endpoint = ipc://{top}/events
            multicast_endpoint =
            loglevel = error
            [watcher:q]
            cmd = {command}
            numprocesses = {count}
            warmup_delay = 0
            copy_env = true
            """,
        )
        self.stage.spawn(BIN / "circusd", "circus.ini")


class Supervisor(System):
    name = "supervisor"

    def start(self, count, command):
        self.stage.write(
            "supervisord.conf",
            f"""
            [supervisord]
            nodaemon = true
            loglevel = error
            minfds = {count * 5 + 100}
            [program:q]
            command = {command}
            process_name = q%(process_num)d
            numprocs = {count}
            startsecs = 0
            stdout_logfile = NONE
            redirect_stderr = true
            """,
        )
        self.stage.spawn(BIN / "supervisord", "-c", "supervisord.conf")
