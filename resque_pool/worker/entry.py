"""Where a worker's or a preloader's process begins."""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Iterator, Sequence
from typing import NoReturn

from resque_pool import client
from resque_pool.api import arguments, hooks
from resque_pool.api.jobs import REGISTRY, registered
from resque_pool.errors import PayloadError
from resque_pool.protocol.channel import Channel
from resque_pool.protocol.messages import SIGNALS, WorkerConfig
from resque_pool.store import waiting
from resque_pool.system import titles
from resque_pool.system.log import Log
from resque_pool.worker.python import app, output, preloader
from resque_pool.worker.python.loop import Loop
from resque_pool.worker.python.worker import Worker


class _Refusal(Exception):
    """The app has loaded, but can't do the work. A traceback would add nothing."""


def main() -> NoReturn:
    # The channel comes as standard input, which jobs must not get.
    channel = Channel(os.dup(0), descriptors=True)
    with open(os.devnull) as null:
        os.dup2(null.fileno(), 0)
    log = Log("worker", "", "text")
    config = _set_up(channel, log)
    if config.language != "python":
        from resque_pool.worker.fetcher import main as fetcher

        fetcher.main(config, channel, log)
        output.leave(0)
    output.capture_streams(log)
    with _starting(channel):
        app.load(config.app)
        _check_jobs(config.classes)
    output.capture_logging(log, [*config.app, *(each.site.module for each in REGISTRY.values())])
    if preloaded := config.role == "preloader":
        channel = preloader.serve(config, channel, log)
        config = _set_up(channel, log)
    if config.role == "check":
        channel.send(jobs={name: REGISTRY[name].queue for name in sorted(REGISTRY)})
        output.leave(0)
    if hooks.WORKER_START:
        with _starting(channel), contextlib.closing(Loop()) as loop:
            loop.run_hooks(hooks.WORKER_START)
    # A preloader has prepared already, and each step copies more of its pages.
    if hooks.WORKER_START or not preloaded:
        app.prepare_to_fork()
    output.leave(Worker(config, channel, log).run())


def _set_up(channel: Channel, log: Log) -> WorkerConfig:
    if not (config := channel.config()):
        output.leave(0)
    if config.own_session:
        os.setsid()  # or Ctrl-C in the manager's terminal would reach us directly
    for descriptor in range(3, 3 + config.locks):
        os.set_inheritable(descriptor, False)  # a daemon that a job starts must not keep them
    titles.show("Starting")
    log.role, log.appname, log.format = config.role, config.appname, config.log_format
    log.group = config.group
    client.use(config.target)
    return config


def _check_jobs(classes: Sequence[str]) -> None:
    """Each is a waiting job's class, or a schedule's entry as a JSON list."""
    if lost := [name for name in classes if name not in REGISTRY and not name.startswith('["')]:
        raise _Refusal(waiting.refusal(lost))
    for entry, name, args in (json.loads(each) for each in classes if each not in REGISTRY):
        try:
            if function := registered(name):
                function.parameters.check(*arguments.split(args))
        except PayloadError as error:
            raise _Refusal(f"schedule {entry}: {error}") from None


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
        channel.send(error=str(error) if type(error) is _Refusal else app.summarize(error))
        output.leave(1)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    for number in noted:
        signal.raise_signal(number)
