"""A job child as its worker's driver sees it, from the request to fork until it is gone."""

from __future__ import annotations

import functools
import math
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from resque_pool.protocol.channel import Channel, encode
from resque_pool.protocol.messages import Message
from resque_pool.store.record import Job, Tries
from resque_pool.system import processes
from resque_pool.worker import reports
from resque_pool.worker.event_loop import EventLoop, Helper
from resque_pool.worker.slot import Exited, Forked, Killed, Withdrawn

_EXIT, _IDLE = encode(exit=True), encode(title="Idle")


class Killer:
    """It stops each process at once, and reads the process table once for all that are waiting."""

    def __init__(self, loop: EventLoop) -> None:
        self._helper = Helper(loop)
        self._waiting: dict[int, Iterable[int]] = {}

    async def kill(self, tag: int, pid: int = 0) -> None:
        if pid:
            processes.send(pid, signal.SIGSTOP)  # with KILL, its children would lose their parent
        self._waiting[tag] = [pid] if pid else []
        await self._helper.call(self._kill_all)

    def _kill_all(self) -> None:
        processes.kill_trees({tag: self._waiting.pop(tag) for tag in list(self._waiting)})


class Observer(Protocol):
    def on_message(self, message: Message) -> None: ...

    def on_news(self, news: Forked | Withdrawn | Exited | Killed, trouble: str = "") -> None: ...


class Child:
    def __init__(self, loop: EventLoop, observer: Observer, tag: int, quota: float) -> None:
        self.tag = tag
        self.pid = 0
        self.left = quota  # how many more jobs it may be handed
        self.slots: set[int] = set()  # whose jobs it is running
        self.unstarted: set[int] = set()  # those of them that a shared child has yet to start
        self.starting = False  # it has yet to say that it is ready
        self.hooks = 0  # of its worker's, that it is to run or is running
        self.ready = False  # to be handed one
        self.forked_with_job = False
        self.idle = False
        self.leaving_since = math.inf
        self.over = False  # its process has ended
        self.killing = False
        self.gone = False  # and no more is going to be heard of it
        self.tell: Callable[[bytes], None] = lambda _: None  # until it has connected
        self._loop = loop
        self._observer = observer
        self._channel: Channel | None = None
        self._heard = False  # since it was last handed a job
        self._last = False  # whether it knows that it is to exit after its job
        self._ending = self._dismissed = False
        self._handed = 0
        self._hooks_due = b""

    def connect(self, pid: int, descriptor: int) -> None:
        self.pid, self._channel, self._since = pid, Channel(descriptor), int(time.time())
        self._loop.attach(self._channel, self._read)
        self.tell = self._channel.write
        if self.leaving_since < math.inf:
            self.leaving_since = time.monotonic()
            self.tell(_EXIT)
        else:
            self._observer.on_news(Forked())

    @property
    def title(self) -> str:
        """For its worker."""
        return f"Forked {self.pid} at {self._since}"

    def hand(self, job: Job, slot: int | None, timeout: float) -> bytes:
        """Return the message to tell it. `slot` is None for a child that has only one."""
        self.left -= 1
        self._handed += 1
        self.slots.add(slot or 0)
        if slot is not None:
            self.unstarted.add(slot)
        self.ready = self.left > 0
        self._heard = slot is not None  # a shared child says which jobs have started
        self._last = slot is None and not self.ready
        if self.forked_with_job:
            self.forked_with_job = False
            return _head(None, self._last, None, 0, job.tries, timeout) + b"}\n"
        head = _head(job.queue, self._last, slot, job.interruptions, job.tries, timeout)
        return b'%b,"bytes":%d}\n%b' % (head, len(job.payload), job.payload)

    def show_idle(self) -> None:
        if self.ready and not self.idle:
            self.idle = True
            self.tell(_IDLE)

    def ask_for_hooks(self, *names: str) -> None:
        """Not during a job, which would then count as unread if the child died."""
        self.hooks += len(names)
        self._hooks_due += b"".join(encode(hook=name) for name in names)
        if not self.slots:
            self.tell(self._hooks_due)
            self._hooks_due = b""

    def retire(self) -> None:
        """It gets no more jobs, and is told to exit once those that it has are over."""
        self.left, self.ready = 0, False
        if not self.slots and self.leaving_since == math.inf:
            self.leaving_since = time.monotonic()
            self._dismissed = not (self.over or (self._channel and self._channel.closed))
            if not self._last:
                self.tell(_EXIT)

    def signal(self, signum: int) -> None:
        if self.pid and not self.over:
            processes.send(self.pid, signum)

    def kill(self, kill: Callable[[int, int], object]) -> None:
        """With all that it has started. `kill` is a coroutine function."""

        async def kill_and_tell() -> None:
            await kill(self.tag, 0 if self.over else self.pid)  # type: ignore[misc]
            self.over = True
            unread = self._hear_the_rest()
            self.gone = True
            self._observer.on_news(Killed(unread))

        if not self.killing:
            self.killing, self.left, self.ready = True, 0, False
            self._loop.start(kill_and_tell())

    def exited(self, status: int) -> None:
        if not self.over:
            self.over = True
            unread, how = self._hear_the_rest(), processes.describe_exit(status)
            useless = self._handed <= unread and not (self._dismissed or self.killing)
            trouble = f"a new job child {how} before it took a job" if useless else ""
            self._observer.on_news(reports.exited(self.pid, status, unread=unread), trouble)

    def never_came(self, why: str) -> None:
        if not self.over:
            self.over = True
            self._observer.on_news(Withdrawn(), why)

    def _read(self) -> bool:
        """Return whether there may be more."""
        if not (channel := self._channel):
            return False
        more, messages = channel.receive(), channel.messages
        while messages:
            self._heard = True
            if "ending" in (message := messages.popleft()):
                self._ending = True
            else:
                self.hooks -= "hooked" in message
                self._observer.on_message(message)
        if self.unstarted:
            os.sched_yield()  # or each report of a batch would interrupt the child, on a busy core
        if channel.closed and not self.over:
            self._loop.unwatch(channel.fd)
            self.retire()
            if self._ending and not self.killing:
                # It is only unloading its interpreter, and the next job need not wait for that.
                self.signal(signal.SIGKILL)
                self.exited(0)
        return more

    def _hear_the_rest(self) -> bool:
        """Return whether it has left its job unread."""
        self.left, self.ready = 0, False
        if not (channel := self._channel):
            return False
        while not channel.closed and self._read():
            pass
        self._loop.close(channel)
        return channel.unread and not self._heard


@functools.lru_cache(4096)
def _head(
    queue: str | None, last: bool, slot: int | None, requeues: int, tries: Tries, timeout: float
) -> bytes:
    fields: Message = {"last": last, "queue": queue, "slot": slot}
    fields["interruptions"] = requeues or None
    fields["tries"] = tries if any(tries) else None
    fields["timeout"] = timeout if timeout < math.inf else None
    return encode(**{name: value for name, value in fields.items() if value is not None})[:-2]
