"""Workers, by host and group."""

from __future__ import annotations

import itertools

from resque_pool.store import fleet
from resque_pool.web.visit import Page, Visit

_SHOWN = 300  # workers
_JOBS_SHOWN = 20  # of each


def show(visit: Visit) -> Page:
    everyone, wanted = fleet.workers(visit.store, visit.now), visit.text("host")
    workers = [each for each in everyone if wanted in ("", each.host)]
    # So that no busy or silent one is among those that are left out.
    kept = sorted(workers, key=lambda each: not (each.silent_for or each.jobs))[:_SHOWN]
    shown = sorted(kept, key=lambda each: (each.host, each.group, len(each.pid), each.pid))
    most = None if visit.text("jobs") == "all" else _JOBS_SHOWN
    hosts = [
        (host, [(w, sorted(w.jobs, key=lambda job: job.started or 0)[:most]) for w in members])
        for host, members in itertools.groupby(shown, lambda each: each.host)
    ]
    return Page("workers", hosts=hosts, workers=workers, left_out=len(workers) - len(shown))
