"""max_memory, for any kind of worker."""

from __future__ import annotations

from collections.abc import Sequence

from resque_pool.launch.base import ManagedWorker
from resque_pool.policy.events import Stop
from resque_pool.policy.state import Force
from resque_pool.store.outcome import MEMORY_LIMIT, Failure
from resque_pool.supervisor.pool import Pool
from resque_pool.system import processes

INTERVAL = 0.25
FAR_OVER = 2  # times the limit


def measure(children: Sequence[ManagedWorker]) -> list[int]:
    """Bytes used by each worker and all that it has started."""
    table = processes.ProcessTable()
    return [
        processes.memory({process.pid, *process.ids.values(), *table.tagged(process.tag)})
        for process in (child.process for child in children)
    ]


async def enforce(pool: Pool) -> float | None:
    limited = [c for c in pool.children.values() if c.alive and c.config.settings.max_memory]
    if not limited:
        return 1
    for child, used in zip(limited, await pool.threads.run(measure, limited), strict=True):
        worker, limit = child.worker, child.config.settings.max_memory or 0
        sizes = f"{used >> 20} MB, and max_memory is {limit >> 20} MB"
        if used > FAR_OVER * limit:
            child.kill(Failure(MEMORY_LIMIT, f"the worker's memory reached {sizes}"))
        elif used > limit and child.config.is_command and worker.ready and worker.staying:
            # An app's worker checks for itself after each job, which is sooner than we could.
            child.say("warn", f"uses {sizes}: it is replaced after its job")
            pool.perform(Stop(worker.id, Force.GRACEFUL), processes.ProcessTable())
    return max(INTERVAL, len(limited) / 100)  # reading one worker's pages takes a millisecond
