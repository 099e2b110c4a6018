"""Waiting for the app's commit: a job must not run before its rows exist, or if none will."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
Action = Callable[[], None]

_SESSIONS: ContextVar[tuple[_Session, ...]] = ContextVar("resque_pool.sessions", default=())


def after_commit(action: Action, behind: Iterable[_Session] = ()) -> Sequence[_Session]:
    """
    Run the action now, or when the open transactions have committed. A rollback drops it.

    It returns the sessions that the action waits for. Given as `behind`, they hold a later action
    back too, if they still hold any.
    """
    opened = _in_atomic() if "django.db" in sys.modules else []
    if sessions := [*_SESSIONS.get(), *behind]:
        sessions = [s for s in sessions if s.innermost() and (s.waiting or s in _SESSIONS.get())]
    if not (opened := opened + sessions):
        action()
        return ()
    uncommitted = set(opened)

    def committed(database: object) -> None:
        uncommitted.discard(database)
        if not uncommitted:
            action()

    for database in set(opened):
        database.on_commit(functools.partial(committed, database))
    return sessions


@contextlib.contextmanager
def on_commit(session: Any) -> Iterator[None]:
    """Jobs that are enqueued in the block wait for this SQLAlchemy session's open transaction."""
    session = session.registry() if hasattr(session, "registry") else session  # a scoped session
    plain = getattr(session, "sync_session", session)
    if not hasattr(plain, "get_nested_transaction"):
        raise TypeError(f"on_commit takes a SQLAlchemy session, not {type(session).__name__}")
    if _Session not in plain.info:
        plain.info[_Session] = _Session(plain)
    before = _SESSIONS.get()
    _SESSIONS.set((*before, plain.info[_Session]))
    try:
        yield
    finally:
        # Not `reset`, which raises if a framework ends the block in another context.
        _SESSIONS.set(before)


async def on_their_thread(function: Callable[[], T]) -> T:
    """Call it off the event loop, on the thread that has any open Django transaction."""
    if "django.db" in sys.modules:
        from asgiref.sync import sync_to_async

        return await sync_to_async(function)()
    import asyncio

    return await asyncio.to_thread(function)


def simulated_commit() -> Action:
    """A Django TestCase never commits. The result runs the callbacks that are added from now."""
    opened = _atomic_connections() if "django.db" in sys.modules else []
    starts = [(each, len(each.run_on_commit)) for each in opened]

    def commit() -> None:
        while due := [(each, start) for each, start in starts if len(each.run_on_commit) > start]:
            database, start = due[0]
            database.run_on_commit.pop(start)[1]()

    return commit


class _Session:
    """It gives a SQLAlchemy session the `on_commit` of a Django connection."""

    def __init__(self, session: Any) -> None:
        from sqlalchemy import event

        self._session = session
        self.waiting: dict[Any, list[Action]] = {}  # by transaction or savepoint
        self._committed: Any = None
        event.listen(session, "after_commit", self._note_commit)
        event.listen(session, "after_transaction_end", self._end)

    def innermost(self) -> Any:
        return self._session.get_nested_transaction() or self._session.get_transaction()

    def on_commit(self, action: Action) -> None:
        self.waiting.setdefault(self.innermost(), []).append(action)

    def _note_commit(self, _: object) -> None:
        """An action that raised here would leave the session unusable."""
        self._committed = self.innermost()

    def _end(self, _: object, transaction: Any) -> None:
        from sqlalchemy.util import await_only, concurrency

        actions = self.waiting.pop(transaction, [])
        for action in actions if transaction is self._committed else ():
            if transaction.nested:
                self.on_commit(action)
            elif "greenlet" in sys.modules and concurrency.in_greenlet():  # an async session
                await_only(sys.modules["asyncio"].to_thread(action))
            else:
                action()


def _atomic_connections() -> list[Any]:
    from django.conf import settings
    from django.db import connections

    opened = connections.all(initialized_only=True) if settings.configured else ()
    return [each for each in opened if each.in_atomic_block]


def _in_atomic() -> list[Any]:
    """A TestCase wraps each of its databases, and a test runs the callbacks of only one."""
    inside = _atomic_connections()
    real = [c for c in inside if not all(getattr(b, "_from_testcase", 0) for b in c.atomic_blocks)]
    return real or inside[:1]
