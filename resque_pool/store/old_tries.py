"""Format 2 counted a job's retries under a digest of its queue, class and arguments."""

from __future__ import annotations

import json

from resque_pool.digest import digest
from resque_pool.store import payload
from resque_pool.store.keys import Keys
from resque_pool.store.record import Job, Tries


def keys_of(job: Job, keys: Keys) -> list[bytes]:
    """Where its failures were counted, and its looks for a worker that knows it."""
    fields = payload.read(job.payload)
    name = digest(json.dumps([job.queue, fields.get("class"), fields.get("args")]).encode())
    return [keys.prefix + f"pool:tries:{kind}{name}".encode() for kind in ("", "unknown:")]


def added(job: Job, failures: int, looks: int) -> Job:
    old = (failures, failures, looks)
    return job._replace(tries=Tries(*map(sum, zip(job.tries, old, strict=True))))
