"""A slot's dealings with Redis. Each method is safe to repeat after an error."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.selection import Selection
from resque_pool.errors import RedisError
from resque_pool.store import keys, php, record, registry, scripts
from resque_pool.store.connection import Command, Prepared, Refusal
from resque_pool.store.outcome import DIRTY_EXIT, Failure, Outcome, Result
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.store.store import Store

# Short, because a heartbeat is also how an idle worker finds out that Redis has gone silent.
HEARTBEAT_INTERVAL = 10
_CLOCK_LIFETIME = 600

_WATCH, _REST, _UNREGISTERED, _NEW_QUEUES, _REPEATED = range(5)  # as in lua/turn.lua
_RUNNING, _COMPLETE = 2, 4  # as in lua/status.lua
_LATE_STATUS = 0.5  # seconds within which a PHP client has created its job's status


class WorkerSession:
    def __init__(
        self,
        target: RedisTarget,
        selection: Selection,
        owner: Owner,
        announce: Callable[[str], None],
    ) -> None:
        self._target = target
        self._selection = selection
        self._owner = owner
        self._announce = announce  # told the id before Redis is, in case we die in between
        self._name(os.uname().nodename)
        self._started = record.iso_time(time.time())
        self._clock_offset = self._clock_due = 0.0
        self._known_queues: int | str = ""
        self._queues_read = 0.0
        self._registered = False
        self._watching = True
        self._unfinished = False  # the last turn never got as far as the queues
        self._waiting = True
        self.reconnect()
        self._queues = list(map(self._store.keys.queue, selection.expand()))

        self.turns = 0  # the number of the last turn that Redis is known to have seen
        self.in_doubt = False  # whether it may have seen one more
        self.ever_registered = False
        self.paused = False  # by Resque's pause-all-workers
        self.beat_due = 0.0
        self.child_pid = 0  # of a runner's child that will get the next job

    def reconnect(self) -> None:
        """Use a connection of our own, as a forked child must."""
        self._store = Store(self._target, track=True)
        self.redis = self._store.redis
        self._succeeded: deque[tuple[float, bytes, bytes]] = deque()  # PHP jobs, lately
        self.redis.changed.add(None)

    def turn(self, outcome: Outcome, take: bool) -> Job | None:
        """Settle the last job and take the next, in one step."""
        was_in_doubt = self.in_doubt
        try:
            while True:
                if not (self._registered and self.redis.connected):
                    self.register()
                if self._selection.follows_redis and self._queues_are_stale():
                    self._read_queues()
                if self._succeeded and self._succeeded[0][0] < time.monotonic() - 2 * _LATE_STATUS:
                    self._complete_late_statuses(_LATE_STATUS)
                self._prepare(take)
                self.in_doubt = True
                reply = self.redis.rerun(self._turn, b"%d" % (self.turns + 1), *outcome)
                if reply != _UNREGISTERED:
                    break
                self._registered = False
        except RedisError as error:
            self._registered = False
            if isinstance(error, Refusal):  # an answer, so this attempt took nothing
                self.in_doubt = was_in_doubt
            raise
        return self.answered(outcome, reply)

    def pack_turn(self, outcome: Outcome) -> bytes:
        """For a caller that sends it with others. `turn` repeats it if `answered` isn't called."""
        self._prepare(True)
        self.in_doubt = True
        return self._turn.pack(b"%d" % (self.turns + 1), *outcome)

    def answered(self, outcome: Outcome, reply: Any) -> Job | None:
        self.in_doubt = False
        self.turns += 1
        if len(outcome) > 1 and not outcome[0]:
            self._succeeded.append((time.monotonic(), outcome[1], outcome[3]))
            self.beat_due = min(self.beat_due, self._succeeded[0][0] + 2 * _LATE_STATUS)
        if type(reply) is not int:
            self._waiting = False
            return record.parse(reply if type(reply) is bytes else b"".join(reply))
        self._waiting = True
        self._watching = reply != _REST
        self._unfinished = reply in (_NEW_QUEUES, _REPEATED)
        if reply == _NEW_QUEUES:
            self.redis.changed.add(None)
        return None

    def mark_running(self, job: Job, pid: int = 0) -> None:
        """Update php-resque's keys for the job, unless the turn that took it has."""
        php_keys = php.job_keys(job.payload)
        if php_keys.pid and not (php_keys.own_spelling and pid and pid == self.child_pid):
            with contextlib.suppress(RedisError):  # the final status doesn't depend on this
                self._store.run(scripts.MARK_RUNNING, *php_keys[:2], pid)

    def mark_running_if_waiting(self, job: Job) -> None:
        self._store.run(scripts.LATE_STATUS, _RUNNING, php.job_keys(job.payload).status, b"")

    def claim_hooks(self) -> bool:
        registry.claim_hooks(self._store, self._owner.tag)
        return True  # whatever Redis says: we may be repeating a claim whose reply was lost

    def look(self) -> bool:
        """
        Is there a reason to take a turn?

        If not, Redis will say when that changes.
        """
        store, everything = self._store, not self.redis.tracking
        if self._unfinished or self._queues_are_stale():
            return True
        self.redis.changed.clear()
        watched = self._queues if self._watching or everything else []
        commands: list[Command] = [
            ("EXISTS", store.keys.wake(self._owner.tag), *watched),
            ("GET", store.keys.pause),
        ]
        if self._selection.follows_redis:
            commands.append(("SCARD", store.keys.queues))
        found, pause, *known = self.redis.watch(*commands)
        was_paused, self.paused = self.paused, (pause or b"").strip().lower() == b"true"
        if known and known[0] != self._known_queues:
            self.redis.changed.add(store.keys.queues)
            return True
        return not self.paused and (bool(found) or was_paused)

    def beat(self, *, idle: bool = False) -> bool:
        """Send a heartbeat. An idle worker also learns whether its queues have jobs."""
        try:
            if not (self._registered and self.redis.connected):
                self.register()
                return True
            commands: list[Command] = [
                ("HSET", self._store.keys.heartbeats, self._id_bytes, self._redis_time())
            ]
            if idle and self._queues:
                commands.append(("EXISTS", *self._queues))
            unlisted, *found = self.redis.pipeline(commands)
            if unlisted:
                self.register()
            self._complete_late_statuses(_LATE_STATUS)
        except RedisError:
            self._registered = False
            raise
        self.beat_due = time.monotonic() + (
            _LATE_STATUS if self._succeeded else HEARTBEAT_INTERVAL
        )
        return bool(unlisted) or (any(found) and not self.paused)

    def register(self) -> None:
        self._clock_due = 0
        heartbeat = self._redis_time()
        self.ever_registered = True
        while True:
            self._announce(self.id)
            arguments = (self._owner.tag, self._owner.encode(), self.turns, self._started)
            if self._store.run(scripts.REGISTER, self._id_bytes, *arguments, heartbeat):
                break
            # Another container has our hostname and pid. It may be alive, so leave it be.
            self._name(f"{os.uname().nodename}-{os.urandom(2).hex()}")
        self._registered = self._waiting = True
        self.redis.changed.add(None)
        self.beat_due = time.monotonic() + HEARTBEAT_INTERVAL

    def peek(self) -> tuple[int, Job | None]:
        """The last turn that Redis has seen from this worker, and the job that it gave."""
        turns, held = self.redis.call(
            "MGET", self._store.keys.turn(self._owner.tag), self._store.keys.held(self._owner.tag)
        )
        return int(turns or 0), record.parse(held) if held else None

    def take_over(self, turns: int) -> None:
        """Go on from where a child, with a connection of its own, has left off."""
        self.turns = turns
        self._waiting = True
        self.redis.changed.add(None)

    def leave(self) -> None:
        self._complete_late_statuses(0)
        cause = Failure(DIRTY_EXIT, "its worker left without recording it", interrupted=True)
        registry.unregister(self._store, self.id, self._owner, lambda _: Result(cause))

    def _complete_late_statuses(self, age: float) -> None:
        succeeded, before = self._succeeded, time.monotonic() - age
        while succeeded and succeeded[0][0] <= before:
            batch: list[bytes] = []
            while succeeded and succeeded[0][0] <= before and len(batch) < 1000:
                batch += succeeded.popleft()[1:]
            self._store.run(scripts.LATE_STATUS, _COMPLETE, *batch)

    def _name(self, host: str) -> None:
        self._node_name = json.dumps(f"{host}:{self._owner.pid}")
        self.id = f"{host}:{self._owner.pid}:{','.join(self._selection.wanted)}"
        self._id_bytes = keys.encode(self.id)
        self._prepared_for: object = None

    def _queues_are_stale(self) -> bool:
        if not self._selection.follows_redis:
            return False
        # A script compares only their number, so without tracking the names are read anew.
        unsure = not self.redis.tracking and time.monotonic() > self._queues_read + 1
        return unsure or bool(self.redis.changed & {None, self._store.keys.queues})

    def _read_queues(self) -> None:
        self.redis.changed.clear()
        try:
            [names] = self.redis.watch(("SMEMBERS", self._store.keys.queues))
        except Refusal as refusal:
            if refusal.code == "WRONGTYPE":
                return  # and go on with those that we know. `look` reports it.
            raise
        known = list(map(keys.decode, names))
        self._queues = list(map(self._store.keys.queue, self._selection.expand(known)))
        self._known_queues, self._queues_read = len(known), time.monotonic()
        self._prepared_for = None

    def _prepare(self, take: bool) -> None:
        """Most of a turn's arguments stay the same for a whole second."""
        waiting, pid, second = self._waiting, self.child_pid, int(time.time())
        if self._prepared_for == (take, waiting, pid, second):
            return
        # The middle of a record. node-resque's API needs the `worker` field.
        stamp = f',"run_at":"{record.iso_time(second)}","worker":{self._node_name},'
        owner, count = self._owner, len(self._queues)
        words = (
            owner.tag,
            owner.line,
            int(waiting),
            self._known_queues,
            stamp if take else "",
            pid,
        )
        self._turn = Prepared(
            scripts.TURN,
            *(b"%d" % count, *self._queues, self._store.keys.prefix, self._id_bytes),
            *(keys.encode(str(word)) for word in words),
        )
        self._prepared_for = (take, waiting, pid, second)

    def _redis_time(self) -> str:
        """Heartbeats go by Redis's clock, so that hosts need not agree on the time."""
        if time.monotonic() >= self._clock_due:
            self._clock_offset = self._store.time() - time.monotonic()
            self._clock_due = time.monotonic() + _CLOCK_LIFETIME
        return record.iso_time(time.monotonic() + self._clock_offset)
