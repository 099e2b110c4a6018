"""A worker with many slots, all of whose turns go in one script."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.selection import Selection
from resque_pool.store import keys, record, scripts
from resque_pool.store.outcome import Outcome
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.store.session import FULL, REPEATED, Session

# For one turn, so that Redis is never held up.
MAX_SLOTS, MAX_OTHERS = 500, 50


class ConcurrentSession(Session):
    """
    Each slot is listed as a worker of its own, with its number after the host's name.

    Ruby and PHP then take it for another host's, and don't prune it. So its record needs no copy.
    """

    _script = scripts.TURNS

    def __init__(
        self,
        target: RedisTarget,
        selection: Selection,
        owner: Owner,
        announce: Callable[[list[str]], None],
        slots: int,
        limits: str = "",
    ) -> None:
        self._names = [b'"%d"' % (slot + 1) for slot in range(slots)]
        super().__init__(target, selection, owner, announce, limits)
        self.child_pid = ""
        self.full = False  # whether the last turn filled every slot that it was offered

    def turn(
        self, succeeded: Sequence[int], others: Mapping[int, Outcome], free: Sequence[int]
    ) -> list[Job]:
        """
        Settle some slots, and return jobs for the first of the free ones.

        `free` is empty or begins with `succeeded`. A repeat must have the same arguments.
        """
        name = self._names.__getitem__
        arguments = [
            b"[%b]" % b",".join(map(name, succeeded)),
            b"[%b]" % b",".join(map(name, free)),
        ]
        for slot, outcome in others.items():
            arguments += [b"%d" % (slot + 1), outcome[0] or b"{}", *(*outcome, *[b""] * 5)[1:6]]
        reply = self._ask_for_turn(bool(free), arguments)
        jobs: list[Job] = []
        if reply == REPEATED:
            reply, jobs = [REPEATED], list(self._held(free).values())
        for raw_name, payloads, requeues in reply[1:]:
            queue = keys.decode(raw_name)
            if requeues:
                jobs += [Job(queue, *each) for each in zip(payloads, requeues, strict=True)]
            else:
                jobs += [Job(queue, payload) for payload in payloads]
        self.in_doubt = False
        self.turns += 1
        for outcome in others.values():
            if not outcome[0]:
                self._note_success(outcome)
        self.full = reply[0] == FULL
        if not self.full:
            self._has_room(reply[0])
        else:
            self._waiting = False
            if self._queues.long:
                self._queues.gave_job(jobs[-1].queue)
        return jobs

    def take_over_from_dead(self, asked: int) -> tuple[int, dict[int, Job]]:
        """The last turn of a dead child that Redis carried out, and the jobs in its slots."""
        self.take_over(self._store.run(scripts.FENCE, self._owner.tag, asked))
        return self.turns - 2, self._held(range(len(self.ids)))

    def _held(self, slots: Sequence[int]) -> dict[int, Job]:
        records = [self._store.keys.record(self.ids[slot]) for slot in slots]
        held = self.redis.call("MGET", *records) if records else []
        return {slot: record.parse(raw) for slot, raw in zip(slots, held, strict=True) if raw}

    def _hosts(self, host: str) -> list[str]:
        return [f"{host}~{slot + 1}" for slot in range(len(self._names))]
