"""Running Django's jobs as it runs its requests."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Iterator

import django
from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.core.cache import close_caches
from django.db import close_old_connections, connections, reset_queries
from django.utils.module_loading import autodiscover_modules

from resque_pool.api import hooks


def set_up() -> None:
    hooks.around_job(_as_a_request)
    hooks.AROUND_ASYNC_JOB.append(_as_an_async_request)
    hooks.BEFORE_FORKS.append(_disconnect)
    hooks.on_child_exit(_disconnect)
    django.setup()
    autodiscover_modules("jobs")
    for database in connections.settings.values():
        if database["OPTIONS"].get("pool"):  # whose idle connections only the pool can test
            database["CONN_HEALTH_CHECKS"] = True


def _as_a_request(_: hooks.RunningJob) -> Iterator[None]:
    _drop_bad_connections()
    try:
        yield
    finally:
        close_old_connections()


@contextlib.asynccontextmanager
async def _as_an_async_request(_: hooks.RunningJob) -> AsyncIterator[None]:
    """Async queries run on another thread, which has connections of its own."""
    if not hooks.concurrent:
        await sync_to_async(_drop_bad_connections)()
        try:
            yield
        finally:
            await sync_to_async(close_old_connections)()
        return
    # As under ASGI, each job that queries gets a thread to itself, which ends with it.
    async with ThreadSensitiveContext() as context:
        try:
            yield
        finally:
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(connections.close_all)()


def _drop_bad_connections() -> None:
    reset_queries()
    close_old_connections()
    for connection in connections.all():
        # With CONN_MAX_AGE, Django would trust one that the server has dropped.
        if connection.connection is not None and not connection.is_usable():
            connection.close()


def _disconnect() -> None:
    for connection in connections.all():
        connection.close()
        if connection.settings_dict["OPTIONS"].get("pool"):
            connection.close_pool()
    close_caches()
