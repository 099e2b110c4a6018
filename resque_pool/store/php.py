"""php-resque's form of a payload."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from typing import Any

from resque_pool.store import payload


def arguments(given: Sequence[Any]) -> list[Any]:
    """A PHP job reads one argument, which is an array or null."""
    if len(given) == 1 and isinstance(given[0], dict | list | None):
        return list(given)
    return [list(given) or None]


def encode(name: str, given: Sequence[Any]) -> bytes:
    """A payload as php-resque's own client writes it."""
    more = {"id": os.urandom(16).hex(), "prefix": "", "queue_time": round(time.time(), 6)}
    tail = json.dumps(more, separators=(",", ":"))[1:].encode()
    return payload.encode(name, arguments(given))[:-1] + b"," + tail
