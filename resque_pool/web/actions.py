"""Changes that are confirmed first, and may take a while."""

from __future__ import annotations

import contextlib
import secrets
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from resque_pool.errors import PoolError
from resque_pool.store import failed
from resque_pool.store.failed import Entry
from resque_pool.store.store import ListShifted, Store
from resque_pool.system import words
from resque_pool.web.index import Chunk, FailureIndex, Match, number, read

_KEPT = 50


class Action:
    """What it acts on is fixed when it is made, so it never touches a later arrival."""

    def __init__(
        self, verb: str, past: str, total: int, back: str, work: Callable[[Store, Action], None]
    ) -> None:
        self.id = secrets.token_urlsafe(12)
        self.verb, self.past = verb, past
        self.total = total
        self.back = back
        self.done = 0
        self.skipped: Counter[str] = Counter()
        self.error = ""
        self.finished = threading.Event()
        self._work = work
        self._once = threading.Lock()

    @property
    def started(self) -> bool:
        return self._once.locked()

    @property
    def seen(self) -> int:
        return self.done + self.skipped.total()

    @property
    def outcome(self) -> str:
        notes = [f" Skipped {count:,} {why}." for why, count in self.skipped.items() if count]
        stopped = f" It then stopped: {self.error}" if self.error else ""
        return f"{self.past} {words.plural(self.done, 'job')}.{''.join(notes)}{stopped}"

    def start(self, store: Store) -> None:
        """A second request changes nothing."""
        if self._once.acquire(blocking=False):
            threading.Thread(target=self._run, args=(store,), daemon=True).start()

    def _run(self, store: Store) -> None:
        try:
            with contextlib.closing(store.redis):
                self._work(store, self)
            self.skipped["already gone"] = self.total - self.seen
        except PoolError as error:
            self.error = str(error)
        finally:
            self.finished.set()


class Actions(dict[str, Action]):
    """By id. Several threads add to it, so a loop goes over a copy."""

    def add(self, action: Action) -> Action:
        idle = [a for a in list(self.values()) if a.finished.is_set() or not a.started]
        for old in idle[:-_KEPT]:
            self.pop(old.id, None)
        self[action.id] = action
        return action

    @property
    def running(self) -> list[Action]:
        return [a for a in list(self.values()) if a.started and not a.finished.is_set()]


@dataclass(frozen=True)
class FailureTaker:
    """Retries or removes the entries that matched, wherever they are by now."""

    index: FailureIndex
    matches: Sequence[Match]
    retry: bool
    named: bool

    def __call__(self, store: Store, action: Action) -> None:
        missing: Counter[int] = Counter()
        for match in self.matches:
            wanted = Counter(match.chunk.ids[offset] for offset in match.offsets)
            self._take(store, action, match.chunk, wanted)
            missing.update(+wanted)
        # Among identical entries, the index can't tell which chunk has lost some.
        for chunk in reversed(self.index.chunks):
            if missing and any(map(missing.get, chunk.ids)):
                self._take(store, action, chunk, missing)
        self.index.update(store)

    def _take(self, store: Store, action: Action, chunk: Chunk, wanted: Counter[int]) -> None:
        """What it deals with is subtracted from `wanted`."""
        while True:
            chosen = []
            for entry in self._read(store, chunk):
                if wanted[id := number(entry.raw)] > 0:
                    wanted[id] -= 1
                    if self.retry and (why := entry.why_not_retry(named=self.named)):
                        action.skipped[why] += 1
                    else:
                        chosen.append(entry)
            before = action.done
            for count in failed.take_in_place(store, chosen, retry=self.retry):
                action.done += count
            if not (moved := chosen[action.done - before :]):
                return
            wanted.update(number(entry.raw) for entry in moved)

    def _read(self, store: Store, chunk: Chunk) -> list[Entry]:
        while True:  # until no other operator gets in between
            self.index.update(store)
            start, count = self.index.locate(chunk)
            with contextlib.suppress(ListShifted):
                raws = read(store, chunk.key, start, count)
                self.index.update(store)
                if self.index.locate(chunk)[0] == start:
                    return [Entry(chunk.key, *each) for each in enumerate(raws, start)]
