"""Where the built-in worker's process begins."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import NoReturn

from resque_pool import client
from resque_pool.log import Log
from resque_pool.worker import app, hooks, output, preloader, titles
from resque_pool.worker.brief import Brief, Channel
from resque_pool.worker.jobs import REGISTRY
from resque_pool.worker.orders import SIGNALS
from resque_pool.worker.worker import Worker


def main() -> NoReturn:
    # The channel comes as standard input, which jobs must not get.
    channel: Channel | None = Channel(os.dup(0))
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    log = Log("worker", "", "text")
    loaded = False
    # A preloader's forks come round again, with a channel and a brief of their own.
    while channel and (brief := channel.brief()):
        _settle_in(brief, log)
        if not loaded:
            output.capture_streams(log)
            with _starting(channel):
                app.load(brief.app)
            output.capture_logging(log)
            loaded = True
        if brief.role == "preloader":
            channel = preloader.serve(brief, channel, log)
            continue
        if brief.role == "check":
            channel.send(jobs=sorted(REGISTRY))
        else:
            with _starting(channel):
                hooks.run(hooks.WORKER_START)
            Worker(brief, channel, log).run()
        break
    _exit(0)


def _settle_in(brief: Brief, log: Log) -> None:
    if brief.own_session:
        os.setsid()  # or Ctrl-C in the manager's terminal would reach us directly
    for descriptor in range(3, 3 + brief.locks):
        os.set_inheritable(descriptor, False)  # a daemon that a job starts must not keep them
    titles.show("Starting")
    log.role, log.appname, log.format = brief.role, brief.appname, brief.log_format
    log.group = brief.group
    client.use(brief.place)


@contextlib.contextmanager
def _starting(channel: Channel) -> Iterator[None]:
    """
    Run the app's own start-up code, and tell the manager if it fails.

    Signals wait for the worker's handlers. They are noted rather than left blocked,
    because threads and programs that the app starts would inherit the mask.
    """
    noted: list[int] = []
    for signum in SIGNALS:
        signal.signal(signum, lambda signum, _: noted.append(signum))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    try:
        yield
    except BaseException as error:
        lines = [line[:1000] for line in app.describe(error)[-100:]]
        channel.send(error="\n".join(lines))
        _exit(1)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    for number in noted:
        signal.raise_signal(number)


def _exit(status: int) -> NoReturn:
    """Without waiting for threads that the app has started."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
