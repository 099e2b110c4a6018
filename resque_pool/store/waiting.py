"""Which classes of job are waiting on some queues."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.selection import Selection
from resque_pool.errors import RedisError
from resque_pool.store import keys, payload
from resque_pool.store.store import Store

MAX_JOBS = 100_000  # from the head of each queue
MAX_CLASSES = 1000
_TIME_LIMIT = 5  # seconds, after which only the head of each further queue is read
_HEAD = 100  # jobs


def classes(target: RedisTarget, lists: Sequence[Sequence[str]]) -> Counter[tuple[str, str]]:
    """How many jobs wait, by queue and class. If Redis is away, the caller hears it elsewhere."""
    counts: Counter[tuple[str, str]] = Counter()
    store, deadline = Store(target), time.monotonic() + _TIME_LIMIT
    with contextlib.closing(store.redis), contextlib.suppress(RedisError):
        names = store.redis.call("SMEMBERS", store.keys.queues) if lists else []
        known = list(map(keys.decode, names))
        for queue in {queue for items in lists for queue in Selection(items).expand(known)}:
            most = MAX_JOBS if time.monotonic() < deadline else _HEAD
            for raw in itertools.islice(store.read_list(store.keys.queue(queue)), most):
                key = (queue, payload.name(raw)[:200])
                if key[1] and (key in counts or len(counts) < MAX_CLASSES):
                    counts[key] += 1
    return counts


def describe(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in sorted(counts.items()))


def refusal(lost: Iterable[str]) -> str:
    return (
        f"it can't load these waiting jobs, which the running release can: {', '.join(lost)}. "
        "If that is meant, let them finish first, or restart the pool."
    )
