"""Formats 1 and 2 counted a job's retries under a digest of its queue, class and arguments."""

from __future__ import annotations

import json
import re
from collections.abc import Collection

from resque_pool.digest import digest
from resque_pool.store import payload
from resque_pool.store.keys import Keys
from resque_pool.store.record import Job, Tries

_ID_FIRST = re.compile(rb'\{"class":"[^"]*","id":')


def may_have(job: Job, retried: Collection[str]) -> bool:
    """Only `@job` gave retries, and no job had a record, or an id before its arguments."""
    is_new = job.ref.startswith(b"+") or _ID_FIRST.match(job.payload)
    return not is_new and payload.name(job.payload) in retried


def key_of(job: Job, keys: Keys) -> bytes:
    fields = payload.read(job.payload)
    name = digest(json.dumps([job.queue, fields.get("class"), fields.get("args")]).encode())
    return keys.prefix + f"pool:tries:{name}".encode()


def added(job: Job, count: int) -> Job:
    attempts, failures, looks = job.tries
    return job._replace(tries=Tries(attempts + count, failures + count, looks))
