"""A Python worker's signal handlers, which its children keep: resetting them slows a fork."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from signal import SIGCHLD, SIGCONT, SIGHUP, SIGUSR2

from resque_pool.protocol.messages import SIGNALS
from resque_pool.worker.control import ControlState


class Signals:
    def __init__(self, control: ControlState, reopen: Callable[[], bool]) -> None:
        self.child = 0  # the pid to pass HUP on to
        self._control = control
        self._reopen = reopen
        self._pid = os.getpid()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        control.watch(reading, lambda: os.read(reading, 4096))
        for signum in (*SIGNALS, SIGCHLD):
            # Any handler will do for CHLD: it makes Python write to the wake-up descriptor.
            signal.signal(signum, self._on_signal if signum in SIGNALS else lambda *_: None)
            signal.siginterrupt(signum, False)  # a job's C code may not expect EINTR
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _on_signal(self, signum: int, _: object) -> None:
        if os.getpid() != self._pid:
            self._on_signal_in_child(signum)
        elif signum != SIGHUP:
            self._control.obey(signum)
        elif self._reopen() and self.child:  # a job is disturbed only if it has to be
            os.kill(self.child, SIGHUP)

    def _on_signal_in_child(self, signum: int) -> None:
        job_child = os.getppid() == self._pid
        if job_child and signum == SIGHUP:
            self._reopen()
        elif not (job_child and signum in (*self._control.graceful_signals, SIGUSR2, SIGCONT)):
            # As if there were no handler. multiprocessing's terminate() relies on it.
            signal.signal(signum, signal.SIG_DFL)
            os.kill(os.getpid(), signum)
