"""
The executor: it looks after workers that outlive their manager.

INT and TERM have the manager exit at once, and KILL gives it no say. Commands would then work
on for ever with no heartbeat, and nobody would recover the job of a worker that died. So a
shell waits, out of the process tree, on a pipe from the manager. If that closes without a
word, the shell becomes this module and carries out the manager's will.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

from setproctitle import setproctitle

from resque_pool import log, processes
from resque_pool.errors import RedisError
from resque_pool.log import Log
from resque_pool.manager.policy import KILL_AFTER
from resque_pool.manager.wards import WENT, Lookout, Ward
from resque_pool.processes import Census
from resque_pool.store import registry
from resque_pool.store.outcome import DIRTY_EXIT, Failure
from resque_pool.store.shift import HEARTBEAT_INTERVAL
from resque_pool.store.store import Store

_WAIT = 'trap "" HUP TERM USR1 USR2; exec 3<&0; { read done <&3 || exec "$@"; } &'
_TICK = 0.1
_REDIS_PATIENCE = 10  # then a dead worker is left for the next pool's audit


class Will(NamedTuple):
    wards: Sequence[Ward]
    log: Log
    log_files: dict[int, str]


class Executor:
    """The manager's end. It must be made before the manager starts to adopt orphans."""

    def __init__(self, argv: list[str], *, keep_stdout: bool) -> None:
        with tempfile.TemporaryFile() as file:  # unnamed, since a will holds passwords
            self._will = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 10)
        waiting, self._pipe = os.pipe()
        output = None if keep_stdout else subprocess.DEVNULL
        subprocess.run(
            ["/bin/sh", "-c", _WAIT, "sh", *argv, str(self._will)],
            stdin=waiting,
            stdout=output,
            stderr=output,
            pass_fds=[self._will],
            cwd="/",
            start_new_session=True,
            check=True,
        )
        os.close(waiting)

    def update(self, will: Will) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(self._will, pickle.dumps(will), 0)

    def dismiss(self) -> None:
        log.write(self._pipe, b"\n")


def main() -> None:
    setproctitle("resque-pool-executor: waiting for the last workers")
    with open(int(sys.argv[1]), "rb") as file:
        try:
            will: Will = pickle.load(file)
        except EOFError:
            return
    with contextlib.suppress(OSError):
        log.redirect(will.log_files)
    will.log.role = "executor"
    _Estate(will).wind_up()


class _Estate:
    def __init__(self, will: Will) -> None:
        self._log = will.log
        self._wards = [ward for ward in will.wards if ward.pid]
        self._stores = {ward.place: Store(ward.place, timeout=1) for ward in self._wards}
        self._lookouts = {place: Lookout(store) for place, store in self._stores.items()}
        for ward in self._wards:
            self._lookouts[ward.place].strangers = ward.strangers
        self._began = time.monotonic()
        self._deadlines: dict[int, float] = {}

    def wind_up(self) -> None:
        next_beat = 0.0
        while self._wards:
            census = Census()
            self._wards = [ward for ward in self._wards if not self._tend(ward, census)]
            if time.monotonic() >= next_beat:
                next_beat = time.monotonic() + (HEARTBEAT_INTERVAL if self._beat() else 1)
            time.sleep(_TICK if self._wards else 0)

    def _tend(self, ward: Ward, census: Census) -> bool:
        """Return whether there is no more to do for it."""
        if not processes.running(ward.pid):
            return not ward.still_draining() and self._bury(ward)
        now = time.monotonic()
        overdue = ward.stop_timeout is not None and now > self._began + ward.stop_timeout
        if overdue and ward.stop_signal != ward.immediate:
            ward.stop(ward.immediate, census)
        elif ward.stop_signal is None:
            ward.stop(ward.graceful, census)
        elif ward.stop_signal != ward.graceful and now > self._deadline(ward, KILL_AFTER):
            ward.kill(census)
        else:
            ward.press(census)
        return False

    def _bury(self, ward: Ward) -> bool:
        error = f"its worker {ward.pid} died after the pool's manager had gone"
        try:
            if not ward.built_in or ward.ids.keys() & registry.worker_ids(
                self._stores[ward.place]
            ):
                processes.end_family(ward.tag)
            cause = ward.cause or Failure(DIRTY_EXIT, error, interrupted=True)
            for went in self._lookouts[ward.place].bury(ward, cause) if ward.queues else ():
                self._log.event(
                    "warning", f"worker {ward.pid} died; its job {WENT[went]}", ward.group
                )
        except RedisError:
            return not ward.ids or time.monotonic() > self._deadline(ward, _REDIS_PATIENCE)
        return True

    def _beat(self) -> bool:
        try:
            for place, lookout in self._lookouts.items():
                commands = [w for w in self._wards if w.place == place and not w.built_in]
                if any(ward.queues for ward in commands):
                    lookout.adopt(commands, beat=True)
        except RedisError:
            return False
        return True

    def _deadline(self, ward: Ward, seconds: float) -> float:
        return self._deadlines.setdefault(ward.tag, time.monotonic() + seconds)
