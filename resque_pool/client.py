"""Putting jobs on queues."""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any

from resque_pool.config import endpoint, values
from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import ConfigError, PayloadError
from resque_pool.store import payload
from resque_pool.store.connection import pack
from resque_pool.store.store import Store

_BULK_JOBS = 1000  # in one RPUSH, so that a large bulk never holds Redis up for long
_BULK_BYTES = 1024 * 1024
_QUEUES_KEPT = 10_000

# A queue's connection with its lock, the command that lists the queue, and its key.
_Route = tuple[Any, Store, bytes, bytes]


class Client:
    """
    Enqueues jobs for Python, Ruby, PHP or Node workers.

    With no URL it uses the pool's own Redis. One client may be shared between threads, and
    across forks. After a `RedisError` the job may or may not have been queued.
    """

    def __init__(self, url: str | None = None, namespace: str | None = None) -> None:
        self._find = _finder(url)
        self._namespace = namespace and values.namespace(namespace)
        self._connections: dict[tuple[int, RedisTarget], tuple[threading.Lock, Store]] = {}
        self._routes: dict[tuple[int, str], _Route] = {}

    def enqueue(self, queue: str, name: str, *args: Any) -> None:
        self._push(queue, [payload.encode(name, args)])

    def enqueue_many(self, queue: str, name: str, calls: Iterable[Sequence[Any]]) -> int:
        """Queue a job for each list of arguments, in order. If one is refused, none is."""
        payloads = [payload.encode(name, args) for args in calls]
        if payloads:
            step = min(_BULK_JOBS, _BULK_BYTES * len(payloads) // sum(map(len, payloads)) + 1)
            for start in range(0, len(payloads), step):
                self._push(queue, payloads[start : start + step])
        return len(payloads)

    def enqueue_in(self, delay: values.Duration, queue: str, name: str, *args: Any) -> None:
        """Queue a job after a delay, such as "5m", counted on Redis's clock."""
        self._push(queue, [payload.encode(name, args, queue)], values.seconds(delay), True)

    def enqueue_at(self, when: datetime, queue: str, name: str, *args: Any) -> None:
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise PayloadError(f"{name}: the time should be a datetime with a zone, not {when!r}")
        self._push(queue, [payload.encode(name, args, queue)], when.timestamp())

    def close(self) -> None:
        """Let go of the connection. Using the client again opens another."""
        for (pid, _), (lock, store) in list(self._connections.items()):
            if pid == os.getpid():
                with lock:
                    store.redis.close()

    def _push(
        self,
        queue: str,
        jobs: list[bytes],
        seconds: float | None = None,
        from_now: bool = False,
    ) -> None:
        """It waits for any commit: a job must not run before its rows exist, or if none will."""
        if not isinstance(queue, str) or not queue.isprintable() or not queue or "," in queue:
            raise PayloadError(f"a queue's name should be text without a comma, not {queue!r}")
        if "django.db" not in sys.modules or not (databases := _in_transaction()):
            self._send(queue, jobs, seconds, from_now)
            return
        uncommitted = set(databases)

        def committed(database: object) -> None:
            uncommitted.discard(database)
            if not uncommitted:
                self._send(queue, jobs, seconds, from_now)

        for database in databases:
            database.on_commit(functools.partial(committed, database))

    def _send(self, queue: str, jobs: list[bytes], seconds: float | None, from_now: bool) -> None:
        if sink:
            sink(queue, jobs, None if seconds is None else seconds + from_now * time.time())
            return
        lock, store, listing, key = self._routes.get((os.getpid(), queue)) or self._route(queue)
        with lock:
            if seconds is None:
                store.redis.exchange(listing + pack(("RPUSH", key, *jobs)), 2)
            else:
                store.run("enqueue_later", *jobs, repr(seconds), int(from_now))

    def _route(self, queue: str) -> _Route:
        """A fork must use neither its parent's socket, nor a lock that a thread there held."""
        target, pid = self._find(queue), os.getpid()
        target = target._replace(namespace=self._namespace or target.namespace)
        lock, store = self._connections.setdefault(
            (pid, target), (threading.Lock(), Store(target))
        )
        if len(self._routes) > _QUEUES_KEPT:
            self._routes.clear()
        listing = pack(("SADD", store.keys.queues, queue))
        route = self._routes[pid, queue] = (lock, store, listing, store.keys.queue(queue))
        return route


def configure(url: str, namespace: str | None = None) -> None:
    """Have `.enqueue`, and any `Client()` made from now on, use this Redis."""
    global _configured
    target = _finder(url)(None)
    _configured = target._replace(namespace=values.namespace(namespace or target.namespace))
    default_client.cache_clear()


@functools.cache
def default_client() -> Client:
    return Client()


def _in_transaction() -> list[Any]:
    """The Django connections of this thread that are inside `atomic`."""
    from django.conf import settings
    from django.db import connections

    opened = connections.all(initialized_only=True) if settings.configured else ()
    inside = [each for each in opened if each.in_atomic_block]
    # A TestCase wraps each of its databases, and a test runs the callbacks of only one.
    real = [c for c in inside if not all(getattr(b, "_from_testcase", 0) for b in c.atomic_blocks)]
    return real or inside[:1]


def push(client: Client, queue: str, raw: bytes) -> None:
    """For the command, which writes other languages' payloads too."""
    client._push(queue, [raw])


_target: RedisTarget | None = None
_configured: RedisTarget | None = None
# In tests: takes the queue, the payloads and when they are due, in place of Redis.
sink: Callable[[str, list[bytes], float | None], None] | None = None


def use(target: RedisTarget) -> None:
    """Workers call this, so that a job enqueues to the Redis that it came from."""
    global _target
    _target = target


def _finder(url: str | None) -> Callable[[str | None], RedisTarget]:
    """A Ruby or PHP app may name a Redis of its own, so the pool's depends on the queue."""
    fixed = (_configured or _target) if url is None else None
    if url is not None and url != "embedded":
        try:
            fixed = RedisTarget(endpoint.parse(url), "resque")
        except ValueError as error:
            raise ConfigError(f"the Redis URL: {error}") from None
    if fixed:
        return lambda _: fixed
    from resque_pool import discovery
    from resque_pool.config.source import Source

    source = Source(discovery.nearest_pool(), flags={"redis": url})
    return lambda queue: discovery.locate(source, queue).target
