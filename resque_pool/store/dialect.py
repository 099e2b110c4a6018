"""How a job has to be written for the workers that will run it."""

from __future__ import annotations

import json
import os
import time
import uuid
from collections.abc import Sequence
from typing import Any, NamedTuple

from resque_pool.config.group import GroupConfig
from resque_pool.store import payload
from resque_pool.store.record import iso_time


class Dialect(NamedTuple):
    is_php: bool = False
    active_job: bool = False
    keywords: bool = False

    @classmethod
    def of(cls, group: GroupConfig | None, queue: str, name: str) -> Dialect:
        if not group or not group.serves(queue):
            return cls()
        active_jobs = group.loaded.active_jobs if group.loaded else {}
        return cls(group.is_php, name in active_jobs, active_jobs.get(name, False))

    def call(self, queue: str, name: str, args: Sequence[Any]) -> tuple[str, Sequence[Any]]:
        """The payload's class and arguments."""
        if self.active_job:
            return payload.ACTIVE_JOB, [_wrap(name, queue, args, keywords=self.keywords)]
        return name, php_arguments(args) if self.is_php else args

    def encode(self, queue: str, name: str, args: Sequence[Any]) -> bytes:
        return (php_payload if self.is_php else payload.encode)(*self.call(queue, name, args))


def php_arguments(given: Sequence[Any]) -> list[Any]:
    """A PHP job reads one argument, which is an array or null."""
    if len(given) == 1 and isinstance(given[0], dict | list | None):
        return list(given)
    return [list(given) or None]


def php_payload(name: str, given: Sequence[Any]) -> bytes:
    """A payload as php-resque's own client writes it."""
    more = {"id": os.urandom(16).hex(), "prefix": "", "queue_time": round(time.time(), 6)}
    tail = json.dumps(more, separators=(",", ":"))[1:].encode()
    return payload.encode(name, php_arguments(given))[:-1] + b"," + tail


def _wrap(name: str, queue: str, given: Sequence[Any], *, keywords: bool) -> dict[str, Any]:
    """What ActiveJob's wrapper class is given. A last mapping may become keywords."""
    arguments = list(given)
    if keywords and arguments and isinstance(arguments[-1], dict):
        arguments[-1] = {**arguments[-1], "_aj_ruby2_keywords": list(arguments[-1])}
    return {
        "job_class": name,
        "job_id": str(uuid.uuid4()),
        "queue_name": queue,
        "arguments": arguments,
        "executions": 0,
        "exception_executions": {},
        "enqueued_at": iso_time(time.time()),
    }
