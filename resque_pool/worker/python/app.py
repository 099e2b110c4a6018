"""Loading the user's app."""

from __future__ import annotations

import gc
import importlib
import os
import sys
import traceback
from collections.abc import Iterator, Sequence

from resque_pool.worker.python import hooks


def load(modules: Sequence[str]) -> None:
    # The real path: a release must not import half of its successor once `current` moves.
    sys.path.insert(0, os.getcwd())
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        _set_up_django()
    for name in modules:
        importlib.import_module(name)


def prepare_to_fork() -> None:
    hooks.run(hooks.BEFORE_FORKS)
    sys.stdout.flush()
    sys.stderr.flush()
    gc.freeze()  # or a collection in any child would copy every page that it shares


def describe(error: BaseException) -> list[str]:
    """A traceback's lines, from where the app's own code begins."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(
        ("resque_pool.", "importlib", "contextlib", "asyncio.")
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).splitlines()


def _set_up_django() -> None:
    import django
    from django.core.cache import close_caches
    from django.db import close_old_connections, connections, reset_queries
    from django.utils.module_loading import autodiscover_modules

    def disconnect() -> None:
        for connection in connections.all():
            connection.close()
            if connection.settings_dict["OPTIONS"].get("pool"):
                connection.close_pool()
        close_caches()

    @hooks.around_job
    def as_a_request(_: hooks.RunningJob) -> Iterator[None]:
        reset_queries()
        close_old_connections()
        for connection in connections.all():
            # With CONN_MAX_AGE, Django would trust one that the server has dropped.
            if connection.connection is not None and not connection.is_usable():
                connection.close()
        try:
            yield
        finally:
            close_old_connections()

    hooks.BEFORE_FORKS.append(disconnect)
    hooks.CHILD_EXIT.append(disconnect)
    django.setup()
    autodiscover_modules("jobs")
