"""A Python worker's signal handlers, which its children keep: resetting them slows a fork."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable, Iterable
from signal import SIGCHLD, SIGCONT, SIGHUP, SIGUSR2
from threading import get_ident

from resque_pool.protocol.messages import SIGNALS
from resque_pool.worker.control import ControlState


class Signals:
    def __init__(self, control: ControlState, reopen: Callable[[], bool]) -> None:
        self.child = 0  # the pid to pass HUP on to
        self._control = control
        self._reopen = reopen
        self._pid = os.getpid()
        self._masks: dict[int, Iterable[int]] = {}  # by thread
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
        control.watch(reading, lambda: os.read(reading, 4096))
        for signum in (*SIGNALS, SIGCHLD):
            # Any handler will do for CHLD: it makes Python write to the wake-up descriptor.
            signal.signal(signum, self._on_signal if signum in SIGNALS else lambda *_: None)
            signal.siginterrupt(signum, False)  # a job's C code may not expect EINTR
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def leave_to_a_job(self) -> None:
        """
        Its own forks get the usual handlers back. multiprocessing's terminate() relies on that,
        since a process that is waiting for a lock never gets to run a Python handler.
        """
        os.register_at_fork(
            before=self._block, after_in_parent=self._unblock, after_in_child=self._restore
        )

    def _block(self) -> None:
        self._masks[get_ident()] = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._masks.pop(get_ident(), ()))

    def _restore(self) -> None:
        for signum in SIGNALS:
            if signal.getsignal(signum) == self._on_signal:
                signal.signal(signum, signal.SIG_DFL)
        self._unblock()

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
            # As if there were no handler.
            signal.signal(signum, signal.SIG_DFL)
            os.kill(os.getpid(), signum)
