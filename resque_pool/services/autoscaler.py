"""Counts that follow the backlog. The policy sets them, from the surveys that this takes."""

from __future__ import annotations

from twisted.logger import Logger

from resque_pool.policy.state import PoolState
from resque_pool.supervisor.surveyor import Surveyor

INTERVAL = 0.5

_log = Logger()


async def follow_demand(state: PoolState, surveyor: Surveyor) -> None:
    groups = list(state.groups.values())
    # A canary may be waiting for an old worker to fall idle.
    if any(g.canary_since is not None or len(set(g.release.count)) > 1 for g in groups):
        before = [group.count(group.release) for group in groups]
        await surveyor.look()
        for group, old in zip(groups, before, strict=True):
            if (new := group.count(group.release)) != old:
                _log.info("scaling from {old} to {new}", old=old, new=new, group=group.name)
