"""Which classes of job are waiting on some queues."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from resque_pool.config.selection import Selection
from resque_pool.store import payload
from resque_pool.store.record import Job
from resque_pool.store.store import Store

MAX_JOBS = 100_000  # from the head of each queue
MAX_CLASSES = 1000


def classes(store: Store, lists: Sequence[Sequence[str]]) -> tuple[dict[str, Job], dict[str, int]]:
    """One job of each class, and how many there are."""
    samples: dict[str, Job] = {}
    counts: dict[str, int] = {}
    known = store.queue_names() if lists else []
    for queue in {queue for items in lists for queue in Selection(items).expand(known)}:
        for raw in itertools.islice(store.read_list(store.keys.queue(queue)), MAX_JOBS):
            name = payload.name(raw)
            if name and (name in counts or len(counts) < MAX_CLASSES):
                samples.setdefault(name, Job(queue, raw))
                counts[name] = counts.get(name, 0) + 1
    return samples, counts


def describe(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name[:200]} ({count:,})" for name, count in sorted(counts.items()))
