"""A backend for `django.tasks`, and for its backport. Each task is a tracked job."""

from __future__ import annotations

import functools
import importlib
import os
import traceback
from datetime import datetime
from typing import Any

import django
from django.conf import settings
from django.utils import timezone
from django.utils.module_loading import autodiscover_modules

from resque_pool.api import arguments, running
from resque_pool.api.batches import find_job
from resque_pool.api.jobs import REGISTRY, job, qualified
from resque_pool.errors import JobNotFound
from resque_pool.store import payload
from resque_pool.store.tracked import JobStatus
from resque_pool.transactions import after_commit

_BACKPORT = django.VERSION < (6,) or "django_tasks" in settings.INSTALLED_APPS
_base, _backends, _errors, _signals = (
    importlib.import_module(f"{'django_tasks' if _BACKPORT else 'django.tasks'}.{name}")
    for name in ("base", "backends.base", "exceptions", "signals")
)
_STATES = {"running": "RUNNING", "done": "SUCCESSFUL", "failed": "FAILED", "cancelled": "FAILED"}

_tasks: dict[str, Any] = {}  # by the name of their job


class Backend(_backends.BaseTaskBackend):  # type: ignore[misc,name-defined]
    supports_defer = supports_async_task = supports_get_result = True

    def validate_task(self, task: Any) -> None:
        """Django calls this as a task is defined, so a worker knows those that it has imported."""
        super().validate_task(task)
        if (name := task.module_path) not in _tasks or _tasks[name].func is not task.func:
            _tasks[name] = task
            job(name=name, queue=task.queue_name, track=True)(functools.partial(_perform, task))

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        args, kwargs = _base.normalize_json([args, kwargs])
        delay = task.run_after and task.run_after.astimezone()  # it has no zone without USE_TZ
        function = REGISTRY[task.module_path].using(queue=task.queue_name, delay=delay)
        id = function.enqueue(*args, **kwargs).id
        status = JobStatus(id, "queued", enqueued_at=timezone.now().timestamp())
        result = _result(task, status, args, kwargs)
        after_commit(lambda: _signals.task_enqueued.send(Backend, task_result=result))
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            status = find_job(result_id).status()
        except JobNotFound as error:
            raise _errors.TaskResultDoesNotExist(str(error)) from None
        if (name := payload.name(getattr(status, "payload", b""))) not in _tasks:
            autodiscover_modules("tasks")  # Redis never names code to import
        if name not in _tasks or not isinstance(status, JobStatus):
            raise _errors.TaskResultDoesNotExist(f"{result_id} is not the id of a task")
        task = _tasks[name].using(queue_name=status.queue, backend=self.alias)
        return _result(task, status, *arguments.split(payload.decode(status.payload)["args"]))


def _perform(task: Any, /, *args: Any, **kwargs: Any) -> Any:
    id, now = (run.id or "") if (run := running.current()) else "", timezone.now().timestamp()
    status = JobStatus(
        id, "running", running.attempt(), worker=os.uname().nodename, started_at=now
    )
    result = _result(task, status, args, kwargs)
    _signals.task_started.send(Backend, task_result=result)
    context = [_base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = _base.normalize_json(task.call(*context, *args, **kwargs))
        status = status._replace(state="done", result=value)
        return value
    except BaseException as error:
        lines = "".join(traceback.format_exception(error)).splitlines()
        status = status._replace(state="failed", exception=qualified(type(error)), backtrace=lines)
        raise
    finally:
        status = status._replace(ended_at=timezone.now().timestamp())
        _signals.task_finished.send(Backend, task_result=_result(task, status, args, kwargs))


def _result(task: Any, status: JobStatus, args: Any, kwargs: Any) -> Any:
    # A job that is done has an error if its result could not be kept.
    state = "failed" if status.state == "done" and status.error else status.state
    kind = status.exception or ""
    if "." not in kind:  # the pool has ended it
        ours = {"cancelled": "JobCancelled"}.get(state, "JobFailed")
        kind = f"resque_pool.{kind if kind == 'JobTimeout' else ours}"
    trace = "\n".join(status.backtrace) or status.error or state
    failed = status.error or _STATES.get(state) == "FAILED"
    result = _base.TaskResult(
        task=task,
        id=status.id,
        status=_base.TaskResultStatus(_STATES.get(state, "READY")),
        enqueued_at=_time(status.enqueued_at),
        started_at=_time(status.started_at),
        last_attempted_at=_time(status.started_at),
        finished_at=_time(status.ended_at),
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[_base.TaskError(exception_class_path=kind, traceback=trace)] if failed else [],
        worker_ids=[status.worker] * status.attempt,  # Django counts attempts by them
    )
    object.__setattr__(result, "_return_value", status.result)
    return result


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, timezone.now().tzinfo) if seconds else None
