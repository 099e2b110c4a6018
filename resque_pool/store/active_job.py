"""Payloads for Rails's ActiveJob, which wraps a job in a class of its own."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from typing import Any

from resque_pool.store.record import iso_time


def wrap(name: str, queue: str, given: Sequence[Any], *, keywords: bool) -> dict[str, Any]:
    """The wrapper's one argument. A last mapping becomes keywords, if the job takes any."""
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
