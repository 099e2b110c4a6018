"""The failed list, whichever Resque client wrote its entries."""

from __future__ import annotations

import binascii
import contextlib
import hashlib
import heapq
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from resque_pool.errors import PoolError
from resque_pool.store import keys, php, scripts
from resque_pool.store.connection import Argument
from resque_pool.store.payload import classes
from resque_pool.store.store import ListShifted, Store

_PAGE = 500
_BATCH_BYTES = 1024 * 1024
_PAYLOAD = re.compile(r'[{,]\s*"payload"\s*:\s*')


class Entry(NamedTuple):
    key: bytes  # of its list
    position: int
    raw: bytes

    @property
    def id(self) -> str:
        """Unlike a position, it names the same failure after others have been taken."""
        return hashlib.sha1(self.raw, usedforsecurity=False).hexdigest()[:12]

    def fields(self) -> dict[str, Any]:
        try:
            fields = json.loads(keys.decode(self.raw), strict=False)
        except (ValueError, RecursionError):
            fields = None
        if isinstance(fields, dict):
            return fields
        return {"exception": "(unreadable entry)", "error": keys.decode(self.raw)}

    def job(self) -> tuple[bytes, bytes] | None:
        """The queue and the payload's exact bytes, if the entry has both."""
        fields, text = self.fields(), keys.decode(self.raw)
        queue, payload = fields.get("queue"), fields.get("payload")
        start = _PAYLOAD.search(text)
        if not (isinstance(queue, str) and queue and payload is not None and start):
            return None
        try:
            if "payload_base64" in fields:
                return keys.encode(queue), binascii.a2b_base64(fields["payload_base64"])
            if not isinstance(payload, str):
                _, end = json.JSONDecoder(strict=False).raw_decode(text, start.end())
                payload = text[start.end() : end]
            return keys.encode(queue), keys.encode(payload)
        except (ValueError, TypeError):
            return None


class Query(NamedTuple):
    ids: Sequence[str] = ()
    job_class: str | None = None
    queue: str | None = None
    exception: str | None = None

    def matches(self, fields: dict[str, Any]) -> bool:
        exception = str(fields.get("exception"))
        return (
            (
                self.job_class is None
                or self.job_class.lstrip("\\") in classes(fields.get("payload"))
            )
            and self.queue in (None, fields.get("queue"))
            and self.exception in (None, exception, re.split(r"::|\\|\.", exception)[-1])
        )


def select(store: Store, query: Query, *, exact: bool = False) -> Iterator[Entry]:
    """Oldest first, without holding them all."""
    found: Iterator[Entry] = heapq.merge(
        *(_read(store, key, exact) for key in _lists(store)),
        key=lambda entry: re.findall(rb"\d+", entry.raw[:40])[:6],  # by failed_at
    )
    if wanted := set(query.ids):
        named = [entry for entry in found if entry.id in wanted]
        if missing := wanted - {entry.id for entry in named}:
            raise PoolError(f"the failed list has no entry {', '.join(sorted(missing))}")
        found = iter(named)
    return (entry for entry in found if query.matches(entry.fields())) if any(query[1:]) else found


def select_all(store: Store, query: Query) -> list[Entry]:
    """Missing none, even while another operator takes entries."""
    while True:
        with contextlib.suppress(ListShifted):
            return list(select(store, query, exact=True))


def _lists(store: Store) -> list[bytes]:
    names = store.redis.call("SMEMBERS", store.keys.failed_lists)
    return list(
        dict.fromkeys([store.keys.failed, *(store.keys.prefix + n for n in sorted(names))])
    )


def _read(store: Store, key: bytes, exact: bool) -> Iterator[Entry]:
    return (Entry(key, *each) for each in enumerate(store.read_list(key, exact=exact)))


def take(
    store: Store, entries: Sequence[Entry], *, retry: bool, progress: Callable[[int], None]
) -> int:
    """Remove entries, queueing their jobs if asked. Return how many nobody else took first."""
    by_list: dict[bytes, list[Entry]] = {}
    for entry in entries:
        by_list.setdefault(entry.key, []).append(entry)
    return sum(_take(store, sorted(each), retry, progress) for each in by_list.values())


def _take(
    store: Store, entries: Sequence[Entry], retry: bool, progress: Callable[[int], None]
) -> int:
    total = 0
    while entries:
        taken = 0
        for batch in _batches(entries):
            arguments: list[Argument] = [batch[0].key]
            for entry in batch:
                job = (retry and entry.job()) or (b"", b"")
                arguments += [entry.position - taken, entry.raw, *job, php.job_keys(job[1]).status]
            done: int = store.run(scripts.TAKE_FAILED, *arguments)
            taken += done
            progress(done)
            if done < len(batch):
                break
        total += taken
        # Workers only append, so anything left over was moved or taken by another operator.
        entries = _find_again(store, entries[taken:])
    return total


def _batches(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        batch.append(entry)
        size += len(entry.raw)
        if len(batch) == _PAGE or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _find_again(store: Store, entries: Sequence[Entry]) -> list[Entry]:
    while entries:
        wanted = Counter(entry.raw for entry in entries)
        found = []
        with contextlib.suppress(ListShifted):
            for entry in _read(store, entries[0].key, exact=True):
                if wanted[entry.raw] > 0:
                    wanted[entry.raw] -= 1
                    found.append(entry)
            return found
    return []
