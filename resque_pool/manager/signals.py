"""What each signal means to the manager."""

from __future__ import annotations

import functools
import signal
from collections.abc import Callable
from signal import (
    SIGCONT,
    SIGHUP,
    SIGINT,
    SIGQUIT,
    SIGTERM,
    SIGUSR1,
    SIGUSR2,
    SIGWINCH,
    Signals,
)

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from resque_pool.manager.pool import Pool
from resque_pool.manager.reload import Reloader
from resque_pool.manager.roster import Force

_log = Logger()

Meaning = tuple[str, Callable[[], object]]


def install(
    pool: Pool, reloader: Reloader, term: str, *, daemon: bool, must_wait: Callable[[], bool]
) -> None:
    """Call it once the reactor runs, which has handlers of its own to put in first."""

    def stop(force: Force, *, wait: bool) -> Callable[[], None]:
        return lambda: pool.stop(force, wait=wait or must_wait())

    stops: dict[str, Meaning] = {
        "graceful-wait": ("stopping after the running jobs", stop(Force.GRACEFUL, wait=True)),
        "graceful": (
            "leaving the workers to finish their jobs",
            stop(Force.GRACEFUL, wait=False),
        ),
        "immediate": ("stopping now", stop(Force.NOW, wait=False)),
    }
    meanings: dict[Signals, Meaning] = {
        SIGHUP: ("reloading", lambda: Deferred.fromCoroutine(reloader.reload())),
        SIGQUIT: stops["graceful-wait"],
        SIGINT: stops["graceful"],
        SIGTERM: stops[term],
        SIGUSR1: ("killing the running jobs", pool.kill_jobs),
        SIGUSR2: ("pausing", functools.partial(pool.pause, None, paused=True)),
        SIGCONT: ("resuming", functools.partial(pool.pause, None, paused=False)),
    }
    if daemon:  # in a terminal it only means that the window has changed size
        meanings[SIGWINCH] = ("stopping every worker until HUP", reloader.winch)

    def obey(signum: Signals) -> None:
        _log.info("{name}: {what}", name=signum.name[3:], what=meanings[signum][0])
        meanings[signum][1]()

    later = pool.reactor.callFromThread
    for signum in meanings:
        signal.signal(signum, lambda number, _: later(obey, Signals(number)))
    signal.signal(signal.SIGCHLD, lambda *_: later(pool.reaper.sweep))
    signal.siginterrupt(signal.SIGCHLD, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
