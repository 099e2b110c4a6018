"""Waiting for the app's commit: a job must not run before its rows exist, or if none will."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


def after_commit(action: Callable[[], None]) -> None:
    """Run the action now, or when the open transactions have committed. A rollback drops it."""
    if "django.db" not in sys.modules or not (databases := _in_transaction()):
        action()
        return
    uncommitted = set(databases)

    def committed(database: object) -> None:
        uncommitted.discard(database)
        if not uncommitted:
            action()

    for database in databases:
        database.on_commit(functools.partial(committed, database))


def _in_transaction() -> list[Any]:
    """The Django connections of this thread that are inside `atomic`."""
    from django.conf import settings
    from django.db import connections

    opened = connections.all(initialized_only=True) if settings.configured else ()
    inside = [each for each in opened if each.in_atomic_block]
    # A TestCase wraps each of its databases, and a test runs the callbacks of only one.
    real = [c for c in inside if not all(getattr(b, "_from_testcase", 0) for b in c.atomic_blocks)]
    return real or inside[:1]
