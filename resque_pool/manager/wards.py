"""A worker process as its keeper sees it: how to signal it, and how to clear up after it."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import psutil

from resque_pool import processes
from resque_pool.config.endpoint import Place
from resque_pool.processes import Census
from resque_pool.store import registry
from resque_pool.store.outcome import Failure
from resque_pool.store.registry import Owner
from resque_pool.store.store import Store

WENT = {"failed": "is on the failed list", "requeued": "was requeued"}
WRAPPER_GRACE = 2  # seconds that a wrapper script may outlive the worker that it ran


@dataclass
class Ward:
    tag: int
    place: Place
    group: str
    queues: tuple[str, ...]
    built_in: bool
    requeue: bool
    lifeline: str
    graceful: int
    immediate: int
    stop_timeout: float | None
    strangers: frozenset[str] | None  # what the lookout knew before this was started
    pid: int = 0
    ids: dict[str, int] = field(default_factory=dict)  # as registered in Redis, each with a pid
    stop_signal: int | None = None
    told: set[int] = field(default_factory=set)  # processes that have had the stop signal
    deserted_at: float | None = None
    cause: Failure | None = None  # if we are the ones who killed it

    @property
    def owner(self) -> Owner:
        return Owner(self.tag, self.pid, processes.machine(), self.lifeline, self.requeue)

    def send(self, signum: int, census: Census) -> None:
        for pid in self._workers(census) or [self.pid]:
            processes.send(pid, signum)

    def stop(self, signum: int, census: Census) -> None:
        self.stop_signal = signum
        self.told = set()
        if signum == signal.SIGKILL:
            self.kill(census)
        else:
            self.press(census)

    def press(self, census: Census) -> None:
        """Go on stopping it. A command may have been too young to hear the first time."""
        assert self.stop_signal is not None
        if self.told:
            if any(map(processes.running, self.told)):
                return
            self.deserted_at = self.deserted_at or time.monotonic()
            if time.monotonic() > self.deserted_at + WRAPPER_GRACE:
                self.kill(census)
            return
        self.told = set(self._workers(census))
        for pid in self.told or census.family(self.tag, [self.pid]):
            processes.send(pid, self.stop_signal)

    def kill(self, census: Census) -> None:
        family = census.family(self.tag, [self.pid])
        # All stop first, or a worker could see its child die and fail the job itself.
        for signum in (signal.SIGSTOP, signal.SIGKILL):
            for pid in family:
                processes.send(pid, signum)

    def still_draining(self) -> bool:
        """Has a wrapper passed our signal on, and exited without waiting for its worker?"""
        if self.built_in or self.stop_signal != self.graceful:
            return False
        if self.ids:
            return any(map(processes.running, self.ids.values()))
        return any(_handles(pid, self.graceful) for pid in Census().tagged(self.tag))

    def _workers(self, census: Census) -> list[int]:
        """
        The processes that do the work, behind any wrapper scripts.

        They are the ones that registered; failing that, the topmost with a signal handler.
        """
        if self.built_in:
            return [self.pid]
        if registered := set(filter(processes.running, self.ids.values())):
            return list(registered)
        found, unseen = [], [self.pid]
        while unseen:
            if _handles(pid := unseen.pop(), self.graceful):
                found.append(pid)
            else:
                unseen += census.children(pid)
        return found


class Lookout:
    """Matches what commands have registered in one Redis to the wards that they belong to."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.strangers: frozenset[str] | None = None  # ids on this host that no ward of ours has

    def adopt(self, wards: Iterable[Ward], *, beat: bool) -> None:
        by_tag = {ward.tag: ward for ward in wards}
        known = {worker_id for ward in by_tag.values() for worker_id in ward.ids}
        local = self._local_ids()
        found, first_look = False, self.strangers is None
        strangers = local.keys() & (self.strangers or ())
        for worker_id in local.keys() - known:
            if ward := by_tag.get(_ancestral_tag(local[worker_id], by_tag)):
                ward.ids = {**ward.ids, worker_id: local[worker_id]}
                found = True
            elif first_look or processes.running(local[worker_id]):
                strangers.add(worker_id)
        self.strangers = frozenset(strangers)
        owners = {id: ward.owner for ward in by_tag.values() for id in ward.ids}
        if owners and (found or beat):
            registry.adopt(self._store, owners)

    def bury(self, ward: Ward, cause: Failure) -> list[str]:
        """Unlist a ward that has ended, and say where each job that it held went."""
        if not ward.built_in:
            ward.ids = ward.ids or self._left_behind(ward)
            if ward.ids:
                registry.adopt(self._store, dict.fromkeys(ward.ids, ward.owner))
        went = [registry.dismiss(self._store, id, ward.owner, cause) for id in ward.ids]
        return [where for where in went if where in WENT]

    def _left_behind(self, ward: Ward) -> dict[str, int]:
        """What a command registered if it died before we had looked."""
        queues = ":" + ",".join(name for name in ward.queues if not name.startswith("!"))
        unclaimed = {
            worker_id: pid
            for worker_id, pid in self._local_ids().items()
            if pid == ward.pid
            or (
                ward.strangers is not None
                and worker_id not in ward.strangers
                and worker_id not in (self.strangers or ())
                and worker_id.endswith(queues)
                and not processes.running(pid)
            )
        }
        if unclaimed:
            for listing in registry.listings(self._store):
                if listing.owner.tag != ward.tag:
                    unclaimed.pop(listing.id, None)
        return unclaimed

    def _local_ids(self) -> dict[str, int]:
        pattern = re.compile(re.escape(os.uname().nodename) + r":([0-9]{1,9})\b")
        matches = filter(None, map(pattern.match, registry.worker_ids(self._store)))
        return {match.string: int(match[1]) for match in matches if int(match[1])}


def _ancestral_tag(pid: int, wards: dict[int, Ward]) -> int:
    """The tag of the ward that started this process, or 0."""
    if (tag := processes.tag_of(pid)) is not None and tag > 0:
        return tag
    try:
        line = {pid, *(parent.pid for parent in psutil.Process(pid).parents())}
    except psutil.Error:
        return 0
    return next((ward.tag for ward in wards.values() if ward.pid in line), 0)


def _handles(pid: int, signum: int) -> bool:
    if not processes.LINUX:
        return True
    try:
        with open(f"/proc/{pid}/status") as file:
            status = file.read()
    except (OSError, ValueError):
        return False
    masks = re.findall(r"^Sig(?:Cgt|Blk):\s*(\w+)", status, re.MULTILINE)
    return "\nState:\tZ" not in status and any(int(m, 16) >> (signum - 1) & 1 for m in masks)
