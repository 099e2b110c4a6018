"""What the worker has been told, by signals and by the manager's channel."""

from __future__ import annotations

import math
import os
import select
import signal
import time
from collections.abc import Callable, Sequence
from signal import SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2

from resque_pool.store.outcome import DIRTY_EXIT, Failure
from resque_pool.worker.brief import Channel

SIGNALS = (SIGQUIT, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGCONT, SIGHUP)

_PATIENCE = 5  # seconds that an immediate stop allows for recording the job


class Orders:
    def __init__(self, channel: Channel, graceful_term: bool, reopen: Callable[[], bool]) -> None:
        self.seated = False  # allowed to work: a replacement waits for its predecessor
        self.paused = False
        self.stopping = False
        self.give_up_at = math.inf
        self.cut: Failure | None = None  # end the current job, for this cause
        self.child = 0  # the pid to pass HUP on to
        self._why = ""
        self._channel = channel
        self._graceful_term = graceful_term
        self._reopen = reopen
        self._pid = os.getpid()

        self._alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        self._poll = select.poll()
        self._poll.register(self._alarm, select.POLLIN)
        self._poll.register(channel.socket, select.POLLIN)
        self._channel_fd = channel.socket.fileno()
        for signum in SIGNALS:
            signal.signal(signum, self._on_signal)
            signal.siginterrupt(signum, False)  # a job's C code may not expect EINTR
        signal.signal(SIGCHLD, _wake)
        signal.siginterrupt(SIGCHLD, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        self._read_messages()

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> list[int]:
        """Sleep until there is a signal, a message or something to read. Return what is."""
        poll = self._poll
        for descriptor in descriptors:
            poll.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poll.poll(min(max(seconds, 0), 3600) * 1000)]
        for descriptor in descriptors:
            poll.unregister(descriptor)
        if self._alarm in ready:
            os.read(self._alarm, 4096)
        if self._channel_fd in ready:
            self._channel.receive()
            self._read_messages()
        return ready

    def _read_messages(self) -> None:
        while self._channel.messages:
            message = self._channel.messages.popleft()
            self.seated = message.get("seated", self.seated)
            self.paused = message.get("paused", self.paused)
            if "stop_now" in message:
                self._stop_now(message["stop_now"])
        if self._channel.closed:
            self._poll.unregister(self._channel_fd)
            self.stopping = True

    def _stop_now(self, why: str) -> None:
        self.stopping = True
        self.give_up_at = min(self.give_up_at, time.monotonic() + _PATIENCE)
        self.cut = self.cut or Failure(DIRTY_EXIT, f"the job was cut off: {why}", interrupted=True)

    def _on_signal(self, signum: int, _: object) -> None:
        graceful = signum == SIGQUIT or (signum == SIGTERM and self._graceful_term)
        if os.getpid() != self._pid:
            self._on_signal_in_child(signum, graceful)
        elif signum == SIGHUP:
            if self._reopen() and self.child:  # a job is disturbed only if it has to be
                os.kill(self.child, SIGHUP)
        elif graceful:
            self.stopping = True
        elif signum in (SIGINT, SIGTERM):
            self._stop_now(f"its worker got {signal.Signals(signum).name}")
        elif signum == SIGUSR1:
            self.cut = Failure(DIRTY_EXIT, "the job was killed: its worker got SIGUSR1")
        else:
            self.paused = signum == SIGUSR2

    def _on_signal_in_child(self, signum: int, graceful: bool) -> None:
        """Children keep these handlers, since resetting them would add to every fork."""
        job_child = os.getppid() == self._pid
        if job_child and signum == SIGHUP:
            self._reopen()
        elif not (job_child and (graceful or signum in (SIGUSR2, SIGCONT))):
            # As if there were no handler. multiprocessing's terminate() relies on it.
            signal.signal(signum, signal.SIG_DFL)
            os.kill(os.getpid(), signum)


def _wake(signum: int, _: object) -> None:
    """Any handler will do: it makes Python write to the wake-up descriptor."""
