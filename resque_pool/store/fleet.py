"""Every worker on a Redis, whoever started it."""

from __future__ import annotations

import re
from typing import NamedTuple

from resque_pool.store import keys, registry, survey
from resque_pool.store.store import Store
from resque_pool.store.survey import JobSummary
from resque_pool.store.times import parse_time

# Seconds without a heartbeat. Ours beat every 10, and Ruby's every 60.
_SILENT = {True: 60, False: 300}


class Worker(NamedTuple):
    host: str
    group: str  # its queues, if no pool has named it
    pid: str
    queues: str
    kind: str  # "pool", "command", or "other" if no pool of ours started it
    slots: int
    silent_for: float  # 0 unless its heartbeat is overdue
    jobs: list[JobSummary]


def workers(store: Store, now: float) -> list[Worker]:
    ids = sorted(registry.worker_ids(store))
    owners = {each.id: each.owner for each in registry.listings(store)[0]}
    heartbeats = store.read_hash(store.keys.heartbeats)
    jobs = survey.take(store, ids, {}).jobs
    slots: dict[tuple[str, ...], list[str]] = {}
    for id in ids:
        host, pid, queues = [*id.split(":", 2), "", ""][:3]
        slots.setdefault((re.sub(r"~\d+$", "", host), pid, queues), []).append(id)
    found = []
    for (host, pid, queues), own in slots.items():
        owner = owners.get(own[0])
        kind = "other" if not owner else "command" if owner.is_command else "pool"
        group = owner.wait_list.split(":", 2)[-1] if owner and kind == "pool" else queues
        age = now - (parse_time(keys.decode(heartbeats.get(own[0], b""))) or now)
        silent_for = age if age > _SILENT[bool(owner)] else 0
        running = [jobs[id] for id in own if id in jobs]
        found.append(Worker(host, group, pid, queues, kind, len(own), silent_for, running))
    return sorted(found, key=lambda each: (each.host, each.group, len(each.pid), each.pid))
