"""Finding workers that died with nobody watching, on this host or another."""

from __future__ import annotations

import os
import time
from collections.abc import Container, Iterator

from resque_pool import processes
from resque_pool.errors import RedisError
from resque_pool.manager.lifeline import is_slack
from resque_pool.store import registry, survey
from resque_pool.store.outcome import DIRTY_EXIT, PRUNED, Failure
from resque_pool.store.registry import Listing, Owner
from resque_pool.store.store import Store

INTERVAL = 5
STALE = 300
# An outage ages every heartbeat. So a stale one must also stand still for this long, while
# Redis takes our writes. A living worker beats again well within it.
GRACE = 15


class Auditor:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._suspects: dict[tuple[str, bytes], float] = {}
        self._last = 0.0
        self._host = f"{os.uname().nodename}:"

    def audit(self, own_tags: Container[int]) -> list[tuple[str, str]]:
        """Return the id of each worker that was cleared, and where its job went."""
        try:
            return list(self._audit(own_tags))
        except RedisError:
            self._suspects = {}
            raise

    def _audit(self, own_tags: Container[int]) -> Iterator[tuple[str, str]]:
        store = self._store
        registry.check_writable(store)
        listings, redis_time, now = registry.listings(store), store.time(), time.monotonic()
        suspects = self._suspects if now - self._last < GRACE else {}
        self._suspects, self._last = {}, now
        for listing in listings:
            alive = listing.owner.tag in own_tags or _alive(listing.owner)
            if alive is None and not listing.owner.line and listing.id.startswith(self._host):
                # We may have rebooted, and our first PHP worker will prune all with our name.
                registry.shelter(store, listing)
            if alive is False:
                processes.end_family(listing.owner.tag)
                error = f"its worker {listing.id} died while no manager was watching"
                cause, heartbeat = Failure(DIRTY_EXIT, error, interrupted=True), b""
            elif alive is None and _stale(listing, redis_time):
                key = (listing.id, listing.heartbeat)
                self._suspects[key] = suspects.get(key, now)
                if now - self._suspects[key] < GRACE - 1:
                    continue
                error = f"its worker {listing.id} sent no heartbeat for {STALE} s"
                cause, heartbeat = Failure(PRUNED, error, interrupted=True), listing.heartbeat
            else:
                continue
            went = registry.dismiss(store, listing.id, listing.owner, cause, heartbeat)
            if went != "gone":
                yield listing.id, went


def _stale(listing: Listing, redis_time: float) -> bool:
    beat = survey.parse_time(listing.heartbeat.decode(errors="replace"))
    return beat is None or redis_time - beat > STALE


def _alive(owner: Owner) -> bool | None:
    """None when only its heartbeat can tell."""
    if owner.machine == processes.machine():
        if not processes.running(owner.pid):
            return False
        tag = processes.tag_of(owner.pid)
        return None if tag is None else processes.worker_tag(tag) == owner.tag
    same_kernel = owner.machine.partition("/")[0] == processes.machine().partition("/")[0]
    return False if same_kernel and is_slack(owner.lifeline) else None
