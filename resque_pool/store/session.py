"""A worker's dealings with Redis. Each method is safe to repeat after an error."""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from resque_pool.config.endpoint import RedisTarget
from resque_pool.config.selection import Selection
from resque_pool.errors import RedisError
from resque_pool.store import keys, php, record, registry, scripts
from resque_pool.store.connection import Command, Prepared, Refusal, Script
from resque_pool.store.outcome import DIRTY_EXIT, Failure, Outcome, Result
from resque_pool.store.queue_list import QueueList
from resque_pool.store.record import Job
from resque_pool.store.registry import Owner
from resque_pool.store.store import Store

# Short, because a heartbeat is also how an idle worker finds out that Redis has gone silent.
HEARTBEAT_INTERVAL = 10
_CLOCK_LIFETIME = 600
_IDS_AT_ONCE = 200

WATCH, REST, UNREGISTERED, NEW_QUEUES, REPEATED, MORE, FULL = range(7)  # as in lua/take.lua
_RUNNING, _COMPLETE = 2, 4  # as in lua/status.lua
_LATE_STATUS = 0.5  # seconds within which a PHP client has created its job's status


def has_job(reply: Any) -> bool:
    """For the reply to one slot's turn."""
    return type(reply) is bytes or (type(reply) is list and type(reply[0]) is bytes)


class Session:
    """Registering, heartbeats and waiting, which are the same however many slots there are."""

    _script: Script

    def __init__(
        self,
        target: RedisTarget,
        selection: Selection,
        owner: Owner,
        announce: Callable[[list[str]], None],
        limits: str = "",
    ) -> None:
        self._target = target
        self._selection = selection
        self._owner = owner
        self._limits = limits
        self._announce = announce  # told the ids before Redis is, in case we die in between
        self._name(os.uname().nodename)
        self._started = record.iso_time(time.time())
        self._clock_offset = self._clock_due = 0.0
        self._registered = False
        self._watching = True
        self._unfinished = False  # the last turn never got as far as the queues
        self._waiting = True
        self._held_queues: set[bytes] = set()  # by a pause or a limit, at the last turn
        self._hold_changes = b""
        self.reconnect()
        self._queues = QueueList(selection, self._store.keys)

        self.turns = 0  # the number of the last turn that Redis is known to have seen
        self.in_doubt = False  # whether it may have seen one more
        self.ever_registered = False
        self.paused = False  # by Resque's pause-all-workers
        self.beat_due = 0.0
        self.turn_due = math.inf  # when a rate lets a held queue be taken from again
        self.child_pid: int | str = 0  # of a runner's child that will get the next job

    def reconnect(self) -> None:
        """Use a connection of our own, as a forked child must."""
        self._store = Store(self._target, track=True)
        self.redis = self._store.redis
        self._succeeded: deque[tuple[float, bytes, bytes]] = deque()  # PHP jobs, lately
        self.redis.changed.add(None)

    def _ask_for_turn(self, take: bool, arguments: Sequence[bytes]) -> Any:
        was_in_doubt, queues = self.in_doubt, self._queues
        try:
            while True:
                if not (self._registered and self.redis.connected):
                    self.register()
                if queues.follows_redis and queues.is_stale(self._store):
                    if self._waiting or not queues.resting:
                        queues.read(self._store)
                if self._succeeded and self._succeeded[0][0] < time.monotonic() - 2 * _LATE_STATUS:
                    self._complete_late_statuses(_LATE_STATUS)
                self._prepare(take)
                self.in_doubt = True
                reply = self.redis.rerun(self._turn, b"%d" % (self.turns + 1), *arguments)
                if reply != UNREGISTERED:
                    return reply
                self._registered = False
        except RedisError as error:
            self._registered = False
            if isinstance(error, Refusal):  # an answer, so this attempt took nothing
                self.in_doubt = was_in_doubt
            raise

    def _has_room(self, reason: Any) -> None:
        """A turn has left a slot empty. The reason is from lua/wait.lua."""
        code, held, self._hold_changes, delay = (
            reason if type(reason) is list else (reason, (), b"", -1)
        )
        self._held_queues = set(held)
        self.turn_due = (
            time.monotonic() + delay / 1000 if delay >= 0 and code == WATCH else math.inf
        )
        self._waiting = True
        self._watching = code != REST
        self._unfinished = code in (NEW_QUEUES, REPEATED, MORE)
        if code == NEW_QUEUES:
            self.redis.changed.add(None)
        elif code == MORE:
            self._queues.reach_all()

    def _note_success(self, outcome: Outcome) -> None:
        """Of a PHP client's job, whose status may not have been created yet."""
        self._succeeded.append((time.monotonic(), outcome[1], outcome[3]))
        self.beat_due = min(self.beat_due, self._succeeded[0][0] + 2 * _LATE_STATUS)

    def mark_running(self, job: Job, pid: int = 0) -> None:
        """Update php-resque's keys for the job, unless the turn that took it has."""
        php_keys = php.job_keys(job.payload)
        if php_keys.pid and not (php_keys.own_spelling and pid and pid == self.child_pid):
            with contextlib.suppress(RedisError):  # the final status doesn't depend on this
                self._store.run(scripts.MARK_RUNNING, *php_keys[:2], pid)

    def look(self) -> bool:
        """
        Is there a reason to take a turn?

        If not, Redis will say when that changes.
        """
        store, everything = self._store, not self.redis.tracking
        if self._unfinished or self._queues.is_stale(store):
            return True
        self.redis.changed.clear()
        watching = self._watching or everything
        watched = self._open_queues() if watching else []
        commands: list[Command] = [
            ("EXISTS", store.keys.wake(self._owner.tag), *watched),
            ("GET", store.keys.pause),
        ]
        if held := watching and bool(self._held_queues):
            commands.append(("GET", store.keys.hold_changes))
        if self._queues.follows_redis:
            commands.append(("SCARD", store.keys.queues))
        found, pause, *known = self.redis.watch(*commands)
        if held and known.pop(0) != self._hold_changes:
            found = True
        was_paused, self.paused = self.paused, (pause or b"").strip().lower() == b"true"
        if known and known[0] != self._queues.known:
            self.redis.changed.add(store.keys.queues)
            return True
        return not self.paused and (bool(found) or was_paused)

    def beat(self, *, idle: bool = False) -> bool:
        """Send a heartbeat. An idle worker also learns whether its queues have jobs."""
        try:
            if not (self._registered and self.redis.connected):
                self.register()
                return True
            now = self._redis_time()
            beats = (part for id in self.ids for part in (keys.encode(id), now))
            commands: list[Command] = [("HSET", self._store.keys.heartbeats, *beats)]
            if idle and (queues := self._queues.keys):
                commands.append(("EXISTS", *queues))  # held ones too, in case a wake-up was lost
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
            self._announce(self.ids)
            owner, ids = self._owner, list(map(keys.encode, self.ids))
            arguments = (
                owner.tag,
                owner.encode(),
                self.turns,
                self._started,
                heartbeat,
                self._limits,
            )
            if all(
                self._store.run(scripts.REGISTER, *arguments, *ids[start : start + _IDS_AT_ONCE])
                for start in range(0, len(ids), _IDS_AT_ONCE)
            ):
                break
            # Another container has our hostname and pid. It may be alive, so leave it be.
            self._name(f"{os.uname().nodename}-{os.urandom(2).hex()}")
        self._registered = self._waiting = True
        self.redis.changed.add(None)
        self.beat_due = time.monotonic() + HEARTBEAT_INTERVAL

    def take_over(self, turns: int) -> None:
        """Go on from where a child, with a connection of its own, has left off."""
        self.turns = turns
        self._waiting = True
        self.redis.changed.add(None)

    def leave(self) -> None:
        self._complete_late_statuses(0)
        cause = Failure(DIRTY_EXIT, "its worker left without recording it", interrupted=True)
        for id in self.ids:
            registry.unregister(self._store, id, self._owner, lambda _: Result(cause))

    def _complete_late_statuses(self, age: float) -> None:
        succeeded, before = self._succeeded, time.monotonic() - age
        while succeeded and succeeded[0][0] <= before:
            batch: list[bytes] = []
            while succeeded and succeeded[0][0] <= before and len(batch) < 1000:
                batch += succeeded.popleft()[1:]
            self._store.run(scripts.LATE_STATUS, _COMPLETE, *batch)

    def _open_queues(self) -> list[bytes]:
        keys, held = self._queues.keys, self._held_queues
        return [key for key in keys if key not in held] if held else keys

    def _hosts(self, host: str) -> list[str]:
        """What stands for the host in each slot's id."""
        return [host]

    def _name(self, host: str) -> None:
        hosts, pid = self._hosts(host), self._owner.pid
        self._node_name = json.dumps(f"{hosts[0]}:{pid}")
        self.ids = [f"{each}:{pid}:{','.join(self._selection.wanted)}" for each in hosts]
        self._prepared_for: object = None

    def _prepare(self, take: bool) -> None:
        """Most of a turn's arguments stay the same for a whole second."""
        queues, waiting, pid, second = (
            self._queues,
            self._waiting,
            self.child_pid,
            int(time.time()),
        )
        resting = queues.follows_redis and queues.resting
        state = (take, waiting, pid, second, queues.version, resting)
        if self._prepared_for == state:
            return
        # The middle of a record. node-resque's API needs the `worker` field.
        stamp = (
            f',"run_at":"{record.iso_time(second)}","worker":{self._node_name},' if take else ""
        )
        owner, (names, known, more) = self._owner, queues.for_turn()
        words = (self.ids[0], owner.tag, owner.line, int(waiting), known, more, stamp, pid)
        self._turn = Prepared(
            self._script,
            *(b"%d" % len(names), *names, self._store.keys.prefix),
            *(keys.encode(str(word)) for word in words),
        )
        self._prepared_for = state

    def _redis_time(self) -> str:
        """Heartbeats go by Redis's clock, so that hosts need not agree on the time."""
        if time.monotonic() >= self._clock_due:
            self._clock_offset = self._store.time() - time.monotonic()
            self._clock_due = time.monotonic() + _CLOCK_LIFETIME
        return record.iso_time(time.monotonic() + self._clock_offset)


class WorkerSession(Session):
    """For a worker with one slot."""

    _script = scripts.TURN

    @property
    def id(self) -> str:
        return self.ids[0]

    def turn(self, outcome: Outcome, take: bool) -> Job | None:
        """Settle the last job and take the next, in one step."""
        return self.answered(outcome, self._ask_for_turn(take, outcome))

    def pack_turn(self, outcome: Outcome) -> bytes:
        """For a caller that sends it with others. `turn` repeats it if `answered` isn't called."""
        self._prepare(True)
        self.in_doubt = True
        return self._turn.pack(b"%d" % (self.turns + 1), *outcome)

    def answered(self, outcome: Outcome, reply: Any) -> Job | None:
        self.in_doubt = False
        self.turns += 1
        if len(outcome) > 1 and not outcome[0]:
            self._note_success(outcome)
        if not has_job(reply):
            self._has_room(reply)
            return None
        self._waiting = False
        job = record.parse(reply) if type(reply) is bytes else record.from_parts(*reply[:2])
        if self._queues.long:
            self._queues.gave_job(job.queue)
        return job

    def mark_running_if_waiting(self, job: Job) -> None:
        self._store.run(scripts.LATE_STATUS, _RUNNING, php.job_keys(job.payload).status, b"")

    def claim_hooks(self) -> bool:
        registry.claim_hooks(self._store, self._owner.tag)
        return True  # whatever Redis says: we may be repeating a claim whose reply was lost

    def peek(self) -> tuple[int, Job | None]:
        """The last turn that Redis has seen from this worker, and the job that it gave."""
        turns, held = self.redis.call(
            "MGET", self._store.keys.turn(self._owner.tag), self._store.keys.held(self._owner.tag)
        )
        return int(turns or 0), record.parse(held) if held else None
