"""The pool's first moments: replacing older pools, and reporting to whoever started it."""

from __future__ import annotations

import contextlib
import json
import signal
import socket
import time
from collections.abc import Callable

import psutil
from twisted.internet.task import deferLater
from twisted.logger import Logger

from resque_pool import processes
from resque_pool.errors import PoolError, RedisError
from resque_pool.manager import policy, reload, rivals
from resque_pool.manager.pool import Pool

_log = Logger()

_SUMMARY_WAIT = 3  # seconds that `--daemon` waits for news of the workers
_RIVAL_WAIT = 3


def is_up(pool: Pool) -> bool:
    """Has each group the workers that it wants, all of them ready?"""
    roster = pool.roster
    return pool.opened and all(
        sum(w.ready and w.seated and w.staying for w in group.workers.values())
        >= policy.wanted(roster, group)
        for group in roster.groups.values()
    )


async def wait(pool: Pool, condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await deferLater(pool.reactor, 0.01)


async def replace_rivals(pool: Pool, appname: str | None, control: str) -> None:
    """Once we are healthy, have this app's older pools leave. If we aren't, raise."""
    roster = pool.roster
    holder = await pool.threads.run(_listener_pid, control)
    directory = pool.manner.source.directory
    older, neighbours = await pool.threads.run(rivals.find, directory, appname, holder)
    for name in neighbours:
        pool.warn_once(f"the pool named {name!r} is left running: to replace it, use --appname")
    if not older:
        return
    limit = max(group.settings.start_timeout for group in pool.config.groups) + 5
    await wait(pool, lambda: roster.failures or roster.shutdown or is_up(pool), limit)
    if roster.failures or roster.shutdown or not is_up(pool):
        raise PoolError(reload.explain(roster.failures) or "the new workers did not come up")
    ours = {group.settings.redis for group in pool.config.groups if group.built_in}
    for keeper in pool.keepers:
        if keeper.place.endpoint in ours:
            await keeper.ask(keeper.store.time)
    for rival in older:
        _log.info("replacing the pool {pid}", pid=rival.pid)
        with contextlib.suppress(psutil.Error):
            rival.send_signal(signal.SIGINT)
    await wait(pool, lambda: not any(processes.running(each.pid) for each in older), _RIVAL_WAIT)


async def summary(pool: Pool) -> tuple[list[str], list[str]]:
    """Facts and warnings for the terminal."""
    roster = pool.roster
    await wait(
        pool, lambda: pool.opened and policy.settled(roster, time.monotonic()), _SUMMARY_WAIT
    )
    count = sum(policy.wanted(roster, group) for group in roster.groups.values())
    facts = [
        f"log: {', '.join(dict.fromkeys(pool.manner.log_files.values()))}",
        f"workers: {count}",
    ]
    for keeper in pool.keepers:
        trouble = keeper.trouble or "no reply"
        with contextlib.suppress(RedisError):
            if not keeper.stuck:
                await keeper.ask(keeper.store.time)
                trouble = ""
        said = (
            f"does not answer ({trouble.partition(': ')[2] or trouble})" if trouble else "answers"
        )
        facts.append(f"redis: {keeper.place.endpoint} {said}")
    return facts, [*pool.warnings.values(), *filter(None, [reload.explain(roster.failures)])]


def _listener_pid(control: str) -> int | None:
    """A pool that was started from the same directory, as typed, holds our socket."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError),
        socket.socket(socket.AF_UNIX) as peer,
    ):
        peer.settimeout(5)
        peer.connect(control)
        peer.sendall(b'{"do": "status"}\n')
        with peer.makefile("rb") as answers:
            return int(json.loads(answers.readline())["result"]["pid"])
    return None
