"""The manager's connection to one Redis. It has a thread to itself."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.task import deferLater
from twisted.logger import Logger

from resque_pool.config.endpoint import Place
from resque_pool.errors import RedisError
from resque_pool.manager.audit import Auditor
from resque_pool.manager.threads import Threads
from resque_pool.manager.wards import Lookout
from resque_pool.store.store import Store

T = TypeVar("T")

_RETRY = 0.25
_QUIET = 10


class Keeper:
    _log = Logger()

    def __init__(self, reactor: Any, place: Place) -> None:
        self.place = place
        self.store = Store(place)
        self.lookout = Lookout(self.store)
        self.auditor = Auditor(self.store)
        self.trouble: str | None = None  # why the last request failed
        self.vetted = False  # whether its eviction policy has been checked
        self._reactor = reactor
        self._thread = Threads(reactor, 1)
        self._complaints: set[str] = set()
        self._failed_at = 0.0
        self._busy_since = math.inf

    @property
    def stuck(self) -> bool:
        """Is a request waiting on a silent Redis? Then more would only pile up."""
        return time.monotonic() - self._busy_since > 1

    async def ask(self, request: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        def perform() -> T:
            self._busy_since = time.monotonic()
            try:
                self.store.redis.receive_news()
                return request(*args, **kwargs)
            finally:
                self._busy_since = math.inf

        try:
            answer = await self._thread.run(perform)
        except RedisError as error:
            self.trouble, self._failed_at = str(error), time.monotonic()
            if self.trouble not in self._complaints:
                self._complaints.add(self.trouble)
                self._log.warn("{error}; trying again until it answers", error=error)
            raise
        self.trouble = None
        # Only after a quiet spell: a read-only Redis answers some requests and not others.
        if self._complaints and time.monotonic() > self._failed_at + _QUIET:
            self._complaints.clear()
            self._log.info("Redis at {endpoint} answers again", endpoint=self.place.endpoint)
        return answer

    async def insist(self, request: Callable[..., T], *args: Any) -> T:
        while True:
            try:
                return await self.ask(request, *args)
            except RedisError:
                await deferLater(self._reactor, _RETRY)
