"""What a worker has been told, by signals and by the manager's channel."""

from __future__ import annotations

import math
import time
from signal import SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, Signals

from resque_pool.protocol.channel import Channel
from resque_pool.store.outcome import DIRTY_EXIT, Failure
from resque_pool.worker.poller import Poller

_PATIENCE = 5  # seconds that an immediate stop allows for recording the job


class ControlState(Poller):
    def __init__(self, channel: Channel, graceful_term: bool) -> None:
        super().__init__()
        self.active = False  # allowed to work: a replacement waits for its predecessor
        self.paused = False
        self._held = False  # by the manager, whose pause no stray CONT may undo
        self.stopping = False
        self.give_up_at = math.inf
        self.grace = 0.0  # seconds that a job which is cut off has to clean up
        self.cut: Failure | None = None  # end the current job, for this cause
        self.graceful_signals = (SIGQUIT, SIGTERM) if graceful_term else (SIGQUIT,)
        self._channel = channel
        self.watch(channel.socket.fileno(), self._read_messages)
        self._read_messages()

    def obey(self, signum: int) -> None:
        if signum in self.graceful_signals:
            self.stopping = True
        elif signum in (SIGINT, SIGTERM):
            self._stop_now(f"its worker got {Signals(signum).name}")
        elif signum == SIGUSR1:
            self.cut = Failure(DIRTY_EXIT, "the job was killed: its worker got SIGUSR1")
        elif signum in (SIGUSR2, SIGCONT):
            self.paused = self._held or signum == SIGUSR2

    def _read_messages(self) -> None:
        self._channel.receive()
        while self._channel.messages:
            message = self._channel.messages.popleft()
            self.active = message.get("active", self.active)
            if "paused" in message:
                self.paused = self._held = message["paused"]
            if "stop_now" in message:
                self._stop_now(message["stop_now"])
        if self._channel.closed:
            self.unwatch(self._channel.socket.fileno())
            self.stopping = True

    def _stop_now(self, why: str) -> None:
        self.stopping = True
        self.give_up_at = min(self.give_up_at, time.monotonic() + self.grace + _PATIENCE)
        self.cut = self.cut or Failure(DIRTY_EXIT, f"the job was cut off: {why}", interrupted=True)
