"""A runner's worker as the fetcher sees it. Nothing here knows of Redis."""

from __future__ import annotations

import math
import signal
from collections.abc import Callable

from resque_pool.errors import PoolError
from resque_pool.protocol.channel import Channel, encode
from resque_pool.protocol.messages import Message
from resque_pool.store.outcome import Failure
from resque_pool.store.record import Job
from resque_pool.system import processes
from resque_pool.system.log import printable
from resque_pool.worker.child import Child
from resque_pool.worker.event_loop import EventLoop
from resque_pool.worker.fetcher.listener import Listener
from resque_pool.worker.slot import HOOK_LIMIT


class RunnerWorker:
    """It connects once its preloader has forked it, and so does each of its children."""

    exit_limit: float = HOOK_LIMIT

    def __init__(self, loop: EventLoop, tag: int) -> None:
        self.pid = 0
        self.tag = tag
        self.gone = False
        self.facts: Message = {}  # from its answer to `start`
        self.on_signal: Callable[[int], object] = lambda _: None
        self.on_free: Callable[[], None] = lambda: None
        self.on_gone: Callable[[bool], None] = lambda _: None
        self.listener = Listener(loop, self._accept)
        self._loop = loop
        self._channel: Channel | None = None
        self._child: Child | None = None
        self._hooks = 0  # that it has been asked to run, and has not finished
        self._title = ""

    @property
    def busy(self) -> bool:
        return self._hooks > 0

    async def start(self, limit: float = math.inf, **config: object) -> None:
        """Have it run the app's hooks for a new worker."""
        self._send(encode(**config))
        await self._loop.until(lambda: self.facts or self.gone, limit)
        if "ready" not in self.facts:
            raise PoolError(self.facts.get("error", "the worker ended or hung as it was starting"))

    def fork(self, child: Child, job: Job | None, id: str, failure: Failure | None) -> None:
        more = {"failure": failure[:3]} if failure else {}
        purpose = "fail" if failure else "perform" if job else "serve"
        self.request(child, purpose, job, worker=id, **more)

    def request(self, child: Child, purpose: str, job: Job | None, **more: object) -> None:
        self._child, child.forked_with_job, self._title = child, bool(job), ""
        about = {"queue": job.queue, "bytes": len(job.payload)} if job else {}
        self._send(
            encode(fork=purpose, tag=child.tag, **about, **more) + (job.payload if job else b"")
        )

    def alive(self) -> bool:
        """A daemon that a hook has started may hold its connection open."""
        if not processes.running(self.pid):
            self._went()
        return not self.gone

    def show(self, state: str) -> None:
        if state != self._title:
            self._title = state
            self._send(encode(title=printable(state)))

    def run_hook(self, name: str) -> None:
        wanted, child = name in self.facts.get("hooks", ()), self._child
        if not self.facts.get("starts_child"):
            if wanted:
                self._hooks += 1
                self._send(encode(hook=name))
        elif child and name == "shutdown":
            child.signal(signal.SIGQUIT)  # so that a job which asks can end early
        elif child and wanted and child.pid and child.left:
            child.ask_for_hooks(name)

    async def exit(self) -> bool:
        """Return whether it has left in time, since the app's exit code may hang."""
        self.on_gone = lambda _: None
        self._send(encode(exit=True))
        return await self._loop.until(lambda: self.gone, HOOK_LIMIT) or not self.alive()

    def kill(self) -> None:
        if self.pid and not self.gone:
            processes.send(self.pid, signal.SIGKILL)
        self._went()

    def close(self) -> None:
        self.on_gone = lambda _: None
        self.kill()
        self.listener.close()

    def _send(self, message: bytes) -> None:
        if self._channel:
            self._channel.write(message)

    def _accept(self, pid: int, descriptor: int) -> None:
        if not self._channel:
            processes.set_tag(self.tag, pid)
            self.pid = self.listener.parent = pid
            self._channel = Channel(descriptor)
            self._loop.attach(self._channel, self._read)
        elif (child := self._child) and not (child.pid or child.over or child.killing):
            processes.set_tag(child.tag, pid)
            child.connect(pid, descriptor)
        else:
            Channel(descriptor).close()

    def _read(self) -> None:
        channel = self._channel
        assert channel
        channel.receive()
        while channel.messages:
            message = channel.messages.popleft()
            if "signal" in message:
                self.on_signal(message["signal"])
            if "tag" in message:
                self._child_ended(message)
            elif "hooked" in message:
                self._hooks -= 1
                self.on_free()
            elif "ready" in message or "error" in message:
                self.facts = self.facts or message
        if channel.closed:
            self._went()

    def _child_ended(self, message: Message) -> None:
        """An earlier child may be reaped after its successor's fork."""
        child = self._child
        if not child or child.tag != message["tag"]:
            return
        if "fork_error" in message:
            child.never_came(f"the worker can't fork: {processes.explain(message['fork_error'])}")
            return
        if not child.pid:
            self.listener.accept()  # or its connection would be taken for the next child's
        child.exited(message["exited"])

    def _went(self) -> None:
        if self._channel and not self.gone:
            self.gone = True
            self._loop.close(self._channel)
            self.on_gone(self._channel.unread)
