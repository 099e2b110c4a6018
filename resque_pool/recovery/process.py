"""A worker's processes: how to signal them, and what they have registered in Redis."""

from __future__ import annotations

import re
import signal
import time
from dataclasses import dataclass, field

from resque_pool.config.endpoint import RedisTarget
from resque_pool.policy.state import Force
from resque_pool.store.outcome import Failure
from resque_pool.store.registry import Owner
from resque_pool.system import processes
from resque_pool.system.processes import ProcessTable

WRAPPER_GRACE = 2  # seconds that a wrapper script may outlive the worker that it ran


@dataclass(eq=False)
class WorkerProcess:
    """Its fields are plain values, because the watchdog gets them as JSON."""

    tag: int
    target: RedisTarget
    group: str
    queues: tuple[str, ...]
    requeue: bool
    pool_lock: str
    stop_timeout: float | None
    grace: float = 0
    pid: int = 0
    ids: dict[str, int] = field(default_factory=dict)  # as registered in Redis, each with a pid
    force: Force = Force.NONE
    cause: Failure | None = None  # if we are the ones who killed it

    @property
    def owner(self) -> Owner:
        return Owner(self.tag, self.pid, processes.machine(), self.pool_lock, self.requeue)

    def send(self, signum: int, table: ProcessTable) -> None:
        processes.send(self.pid, signum)

    def stop(self, force: Force, table: ProcessTable) -> None:
        self.force = force
        if force is Force.KILL:
            table.kill(self.tag, self.pid)
        else:
            self.send(signal.SIGQUIT if force is Force.GRACEFUL else signal.SIGINT, table)

    def keep_stopping(self, table: ProcessTable) -> None:
        """Called now and then after `stop`."""

    def still_draining(self) -> bool:
        """Is a job still being finished, though the process that we started has exited?"""
        return False


@dataclass(eq=False)
class CommandProcess(WorkerProcess):
    """The process that we started may be a wrapper script around the real worker."""

    graceful: int = signal.SIGQUIT
    immediate: int = signal.SIGINT
    foreign_ids: list[str] | None = None  # other workers' on this host, before this was started
    told: list[int] = field(default_factory=list)  # processes that have had the stop signal
    told_gone_at: float | None = None

    def send(self, signum: int, table: ProcessTable) -> None:
        for pid in self._workers(table) or [self.pid]:
            processes.send(pid, signum)

    def stop(self, force: Force, table: ProcessTable) -> None:
        self.force, self.told = force, []
        self.keep_stopping(table)

    def keep_stopping(self, table: ProcessTable) -> None:
        """It may have been too young to hear the first time."""
        signum = {Force.GRACEFUL: self.graceful, Force.NOW: self.immediate}.get(self.force)
        if signum in (None, signal.SIGKILL):
            table.kill(self.tag, self.pid)
        elif not self.told:
            self.told = self._workers(table)
            for pid in self.told or table.tree(self.tag, [self.pid]):
                processes.send(pid, signum)
        elif not any(map(processes.running, self.told)):
            self.told_gone_at = self.told_gone_at or time.monotonic()
            if time.monotonic() > self.told_gone_at + WRAPPER_GRACE:
                table.kill(self.tag, self.pid)

    def still_draining(self) -> bool:
        """A wrapper may pass our signal on, and exit without waiting for its worker."""
        if self.force is not Force.GRACEFUL:
            return False
        if self.ids:
            return any(map(processes.running, self.ids.values()))
        return any(_handles(pid, self.graceful) for pid in ProcessTable().tagged(self.tag))

    def _workers(self, table: ProcessTable) -> list[int]:
        """The processes that registered; failing that, the topmost with a signal handler."""
        if registered := set(filter(processes.running, self.ids.values())):
            return list(registered)
        found, unseen = [], [self.pid]
        while unseen:
            if _handles(pid := unseen.pop(), self.graceful):
                found.append(pid)
            else:
                unseen += table.children(pid)
        return found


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
