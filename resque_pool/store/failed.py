"""The failed list, whichever Resque client wrote its entries."""

from __future__ import annotations

import binascii
import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from resque_pool.store import keys, scripts
from resque_pool.store.connection import Argument
from resque_pool.store.store import Store

_PAGE = 500
_BATCH_BYTES = 1024 * 1024
_PAYLOAD = re.compile(r'[{,]\s*"payload"\s*:\s*')


class Entry(NamedTuple):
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


def read(store: Store) -> Iterator[Entry]:
    """Oldest first."""
    position = 0
    while page := store.redis.call("LRANGE", store.keys.failed, position, position + _PAGE - 1):
        yield from (Entry(position + offset, raw) for offset, raw in enumerate(page))
        position += len(page)


def take(
    store: Store, entries: Sequence[Entry], *, retry: bool, progress: Callable[[int], None]
) -> int:
    """Remove entries, queueing their jobs if asked. Return how many nobody else took first."""
    total = 0
    while entries:
        taken = 0
        for batch in _batches(entries):
            arguments: list[Argument] = []
            for entry in batch:
                job = (retry and entry.job()) or (b"", b"")
                arguments += [entry.position - taken, entry.raw, *job]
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
        before = store.redis.call("LLEN", store.keys.failed)
        wanted = Counter(entry.raw for entry in entries)
        found = []
        for entry in read(store):
            if wanted[entry.raw] > 0:
                wanted[entry.raw] -= 1
                found.append(entry)
        # A list that shrinks while it is read can slip entries between two pages.
        if store.redis.call("LLEN", store.keys.failed) >= before:
            return found
    return []
