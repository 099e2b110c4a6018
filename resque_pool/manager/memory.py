"""max_memory, for any kind of worker."""

from __future__ import annotations

from collections.abc import Sequence

from resque_pool import processes
from resque_pool.manager.children import Child
from resque_pool.manager.pool import Pool
from resque_pool.processes import Census
from resque_pool.store.outcome import MEMORY_LIMIT, Failure

INTERVAL = 0.25
FAR_OVER = 2  # times the limit


def measure(children: Sequence[Child]) -> list[int]:
    """Bytes used by each worker and all that it has started."""
    census = Census()
    return [
        processes.memory({ward.pid, *ward.ids.values(), *census.tagged(ward.tag)})
        for ward in (child.ward for child in children)
    ]


async def enforce(pool: Pool) -> float | None:
    limited = [c for c in pool.children.values() if c.alive and c.config.settings.max_memory]
    if not limited:
        return 1
    for child, used in zip(limited, await pool.threads.run(measure, limited), strict=True):
        limit = child.config.settings.max_memory or 0
        sizes = f"{used >> 20} MB, and max_memory is {limit >> 20} MB"
        if used > FAR_OVER * limit:
            child.kill(Failure(MEMORY_LIMIT, f"the worker's memory reached {sizes}"))
        # The built-in worker checks for itself after each job, which is sooner than we could.
        elif used > limit and not child.config.built_in and child.worker.ready:
            if child.worker.staying:
                child.say("warn", f"uses {sizes}: it is replaced after its job")
                child.worker.worn_out = True
                pool.changed()
    return max(INTERVAL, len(limited) / 100)  # reading one worker's pages takes a millisecond
