"""Putting jobs on queues."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from resque_pool.config import endpoint, values
from resque_pool.config.endpoint import RedisTarget
from resque_pool.errors import ConfigError, PayloadError
from resque_pool.store import payload, scripts
from resque_pool.store.connection import pack
from resque_pool.store.store import Store

_BULK_JOBS = 1000  # in one RPUSH, so that a large bulk never holds Redis up for long
_BULK_BYTES = 1024 * 1024


class Client:
    """
    Enqueues jobs for Python, Ruby, PHP or Node workers.

    With no URL it uses the pool's own Redis. One client may be shared between threads, and
    across forks. After a `RedisError` the job may or may not have been queued.
    """

    def __init__(self, url: str | None = None, namespace: str | None = None) -> None:
        target = _pool_target(url) if url in (None, "embedded") else _target_at(str(url))
        self._target = target._replace(
            namespace=values.namespace(namespace) if namespace else target.namespace
        )
        self._by_pid: dict[int, tuple[threading.Lock, Store]] = {}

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
        self._postpone(queue, name, args, values.seconds(delay), from_now=True)

    def enqueue_at(self, when: datetime, queue: str, name: str, *args: Any) -> None:
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise PayloadError(f"{name}: the time should be a datetime with a zone, not {when!r}")
        self._postpone(queue, name, args, when.timestamp(), from_now=False)

    def close(self) -> None:
        """Let go of the connection. Using the client again opens another."""
        lock, store = self._own()
        with lock:
            store.redis.close()

    def _push(self, queue: str, payloads: list[bytes]) -> None:
        _check_queue(queue)
        lock, store = self._own()
        listing = pack(("SADD", store.keys.queues, queue))
        push = pack(("RPUSH", store.keys.queue(queue), *payloads))
        with lock:
            store.redis.receive_news()
            store.redis.exchange(listing + push, 2)

    def _postpone(
        self, queue: str, name: str, args: Sequence[Any], seconds: float, *, from_now: bool
    ) -> None:
        _check_queue(queue)
        item = payload.encode(name, args, queue)
        lock, store = self._own()
        with lock:
            store.redis.receive_news()
            store.run(scripts.ENQUEUE_LATER, item, repr(seconds), int(from_now))

    def _own(self) -> tuple[threading.Lock, Store]:
        """A fork must use neither its parent's socket, nor a lock that a thread there held."""
        pid = os.getpid()
        return self._by_pid.get(pid) or self._by_pid.setdefault(
            pid, (threading.Lock(), Store(self._target))
        )


def push(client: Client, queue: str, raw: bytes) -> None:
    """For the command, which writes other languages' payloads too."""
    client._push(queue, [raw])


def _check_queue(queue: str) -> None:
    if not isinstance(queue, str) or not queue.isprintable() or not queue or "," in queue:
        raise PayloadError(f"a queue's name should be text without a comma, not {queue!r}")


_target: RedisTarget | None = None


def use(target: RedisTarget) -> None:
    """Workers call this, so that a job enqueues to the Redis that it came from."""
    global _target
    _target = target


def _target_at(url: str) -> RedisTarget:
    try:
        return RedisTarget(endpoint.parse(url), "resque")
    except ValueError as error:
        raise ConfigError(f"the Redis URL: {error}") from None


def _pool_target(redis: str | None) -> RedisTarget:
    if _target and not redis:
        return _target
    from resque_pool.config import places, poolfile
    from resque_pool.config.source import Source

    source = Source(places.directory_of_running_pool(), flags={"redis": redis})
    return poolfile.load_settings(source).target
