"""A runner's worker and its child, as the fetcher sees them. Nothing here knows of Redis."""

from __future__ import annotations

import functools
import json
import math
import signal
import time
from collections import deque
from collections.abc import Callable

from resque_pool.errors import PoolError
from resque_pool.protocol.messages import Message
from resque_pool.store.outcome import Failure, Result
from resque_pool.store.record import Job
from resque_pool.system import processes
from resque_pool.system.log import Log, printable
from resque_pool.worker.poller import Poller
from resque_pool.worker.remote.peer import Listener, Peer, pack

HOOK_LIMIT = 15  # seconds for the app's failure hooks, after which the pool records the failure
_EXIT_WAIT = 2  # for a worker to report the end of a child that has been killed


class Child:
    """It connects once it has been forked, and runs nothing of the app's until it is told to."""

    def __init__(self, tag: int) -> None:
        self.tag = tag
        self.peer: Peer | None = None
        self.pid = 0
        self.said: Message = {}  # all that it has said about its current job
        self.ended = False
        self.unread = False  # whether it died without reading our last message
        self.status = 0  # as waitpid gives it

    @property
    def listening(self) -> bool:
        return self.peer is not None and not self.ended

    def tell(self, payload: bytes | None = None, /, **message: object) -> None:
        if self.peer:
            self.peer.send(pack(payload, **message))

    def hand(self, job: Job, last: bool) -> None:
        self.said = {}
        if self.peer:
            head = _head(job.queue, last)
            self.peer.send(b'%b"bytes":%d}\n%b' % (head, len(job.payload), job.payload))


@functools.lru_cache(256)
def _head(queue: str, last: bool) -> bytes:
    return json.dumps({"queue": queue, "last": last})[:-1].encode() + b","


class RunnerWorker:
    def __init__(self, listener: Listener, peer: Peer, poller: Poller, tag: int) -> None:
        processes.set_tag(tag, peer.pid)
        self.pid = peer.pid
        self.tag = tag
        self.child: Child | None = None
        self.said: Message = {}
        self.gone = False
        self.on_signal: Callable[[int], None] = lambda _: None
        self.on_gone: Callable[[], None] = lambda: None
        self._listener = listener
        self._peer = peer
        self._poller = poller
        self._title = ""
        # Children whose end was known before the worker could report it.
        self._finished: deque[int] = deque(maxlen=16)
        poller.watch(peer.fd, self._read)
        poller.watch(listener.socket.fileno(), self._accept)

    def start(self, limit: float = math.inf, **config: object) -> None:
        """Have it run the app's hooks for a new worker."""
        self._peer.send(pack(**config))
        self.until(lambda: self.said.keys() & {"ready", "error"}, time.monotonic() + limit)
        if "ready" not in self.said:
            raise PoolError(self.said.get("error", "the worker ended or hung as it was starting"))

    def until(self, condition: Callable[[], object], deadline: float) -> bool:
        while not condition():
            if self.gone or (left := deadline - time.monotonic()) <= 0:
                return False
            self._poller.wait(left)
        return True

    def show(self, state: str) -> None:
        if state != self._title:
            self._title = state
            self._peer.send(pack(title=printable(state)), wake=True)

    def fork(self, purpose: str, job: Job, tag: int, worker_id: str, **more: object) -> Child:
        self.child, self._title = Child(tag), ""
        request = pack(job.payload, fork=purpose, queue=job.queue, worker=worker_id, **more)
        self._peer.send(request, wake=True)
        return self.child

    def ask(
        self, purpose: str, job: Job, worker_id: str, deadline: float, **more: object
    ) -> Message:
        """Fork a child for one answer."""
        child = self.fork(purpose, job, processes.child_tag(self.tag, -1), worker_id, **more)
        if self.until(lambda: child.peer or child.ended, deadline):
            child.tell(last=True)
            self.until(lambda: child.ended, deadline)
        if not child.ended:
            self.kill_child()
        return child.said

    def kill_child(self) -> None:
        """With all that it started. A worker that can't then say so is stuck, and goes too."""
        if child := self.child:
            processes.kill_tree(child.tag, [child.pid] if child.pid and not child.ended else [])
            if not self.until(lambda: child.ended, time.monotonic() + _EXIT_WAIT):
                processes.kill_tree(self.tag, [] if self.gone else [self.pid])
                self._end_child(child, signal.SIGKILL)
                self._went()

    def close(self) -> None:
        """Let it exit."""
        if not self.gone:
            self._peer.send(pack(exit=True), wake=True)
        if self.child and self.child.peer:
            self.child.peer.socket.close()
        self._peer.socket.close()
        self._listener.socket.close()

    def _read(self) -> None:
        for message in self._peer.receive() or ():
            if "signal" in message:
                self.on_signal(message["signal"])
            elif self.child and message.keys() & {"exited", "fork_error"}:
                if message.get("pid") not in self._finished:
                    self.child.said.update(message)
                    self._end_child(self.child, message.get("exited", 0))
            else:
                self.said.update(message)
        if self._peer.closed:
            self._went()

    def _went(self) -> None:
        self._poller.unwatch(self._peer.fd)
        self.gone = True
        self.on_gone()

    def _accept(self) -> None:
        child = self.child
        if not (peer := self._listener.accept()):
            return
        if not child or child.pid or child.ended:
            peer.socket.close()
            return
        processes.set_tag(child.tag, peer.pid)
        child.peer, child.pid = peer, peer.pid
        self._poller.watch(peer.fd, lambda: self.read_child(child))

    def read_child(self, child: Child) -> bool:
        """Return whether there may be more."""
        if not (peer := child.peer):
            return False
        messages = peer.receive()
        for message in messages or ():
            child.said.update(message)
        if peer.closed:
            self._hang_up(child)
            if "ending" in child.said and not child.ended:
                # It is only unloading its interpreter, and the next job need not wait for that.
                processes.send(child.pid, signal.SIGKILL)
                child.ended = True
                self._finished.append(child.pid)
        return messages is not None

    def _end_child(self, child: Child, status: int) -> None:
        child.ended = True
        while self.read_child(child):
            pass
        self._hang_up(child)
        child.status = status

    def _hang_up(self, child: Child) -> None:
        if child.peer:
            self._poller.unwatch(child.peer.fd)
            child.peer.socket.close()
            child.unread = child.peer.unread
            child.peer = None


def reported(failure: Failure, said: Message, log: Log) -> Result:
    """A failure, with what the app's backend made of it, if its hooks ran to their end."""
    if "entries" not in said:
        why = said.get("error") or "they did not finish"
        log.event("warning", f"the pool records the failure, since the app's hooks failed: {why}")
        return Result(failure)
    entries = [entry.encode(errors="replace") for entry in said["entries"]]
    if entries and not entries[0].startswith(b"{"):  # PHP writes nothing for text it can't encode
        return Result(failure)
    return Result(failure, entry=entries[0] if entries else b"")
