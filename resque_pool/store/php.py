"""What php-resque has that Resque doesn't: ids in its payloads, and keys named after them."""

from __future__ import annotations

import functools
import json
import os
import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from resque_pool.errors import PayloadError
from resque_pool.store import payload

_OWN_SPELLING = re.compile(
    rb'\],"id":"([0-9a-zA-Z]+)"(?:,"prefix":"([0-9a-zA-Z_]*)")?(?:,"queue_time":[0-9.]+)?\}'
)
_TAIL = 160  # bytes, as in lua/turn.lua


class JobKeys(NamedTuple):
    status: bytes = b""
    pid: bytes = b""
    own_spelling: bool = False  # so that a turn can find them too


NO_KEYS = JobKeys()


def job_keys(raw: bytes) -> JobKeys:
    if raw.endswith(b"]}"):  # an id would follow the arguments
        return NO_KEYS
    if found := _from_tail(raw[-_TAIL:]):
        return found
    try:
        fields = payload.decode(raw) if b'"id"' in raw else {}
    except PayloadError:
        return NO_KEYS
    if not isinstance(fields.get("id"), str) or not fields["id"]:
        return NO_KEYS
    texts = (fields["id"], str(fields.get("prefix") or ""))
    id, prefix = (text.encode(errors="replace") for text in texts)
    return _keys(id, prefix, own_spelling=False)


@functools.lru_cache(64)  # it is asked at a job's start and at its end
def _from_tail(tail: bytes) -> JobKeys | None:
    match = _OWN_SPELLING.fullmatch(tail, tail.find(b'],"id"'))
    return match and _keys(match[1], match[2], own_spelling=True)


def _keys(id: bytes, prefix: bytes, own_spelling: bool) -> JobKeys:
    status = b"job:%b_%b:status" % (prefix, id) if prefix else b"job:%b:status" % id
    return JobKeys(status, b"job:%b:pid" % id, own_spelling)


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
