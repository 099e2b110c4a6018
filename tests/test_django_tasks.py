"""The backend for `django.tasks`: Django's own from version 6, and the backport."""

import os
import sys
import textwrap

import django
from twisted.trial.unittest import SkipTest

from tests.support import PoolCase

SETTINGS = """
INSTALLED_APPS = ["store", *{extra}]
DATABASES = {{"default": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}}}
TASKS = {{"default": {{"BACKEND": "resque_pool.tasks.Backend", "QUEUES": ["default", "far"]}}}}
"""
TASKS = """
import asyncio, os, time
from {package} import signals, task
from jobs import note

def tell(signal, task_result, **_):
    note("signal", task_result.status, id=task_result.id)

for each in (signals.task_enqueued, signals.task_started, signals.task_finished):
    each.connect(tell)

@task
def add(a, task=0):
    return [a + task]

@task
async def later():
    await asyncio.sleep(0)
    return time.time()

@task(takes_context=True)
def second_time(context):
    assert context.attempt == 2
    return context.task_result.id

@task
def evaluate(code):
    return eval(code)
"""
START = """
import asyncio, datetime, django, time
django.setup()
from django.db import transaction
from django.utils import timezone
from {package} import default_task_backend as backend, exceptions
from resque_pool import *
from store.tasks import *
from unittest import TestCase
same, raises = TestCase().assertEqual, TestCase().assertRaises

def ended(result):
    try:
        find_job(result.id).result(timeout=20)
    except (JobFailed, JobCancelled):
        pass
    result.refresh()
    return result
"""


class BackportTests(PoolCase):
    package = "django_tasks"

    def setUp(self):
        super().setUp()
        self.environ["DJANGO_SETTINGS_MODULE"] = "site_settings"
        extra = [self.package] * (self.package == "django_tasks")
        self.write("site_settings.py", SETTINGS.format(extra=extra))
        self.write("store/__init__.py", "")
        self.write("store/tasks.py", TASKS.format(package=self.package))

    def python(self, code, start=START):
        code = start.format(package=self.package) + textwrap.dedent(code)
        result = self.cli("-c", code, program=os.path.basename(sys.executable))
        return self.assertSucceeded(result).strip()

    def test_results_delays_and_the_async_calls(self):
        retry = {"retries": 1, "retry_delay": 0}
        self.run_pool("default: 1", app=None, jobs={"store.tasks.second_time": retry})
        id = self.python(
            """
            result = add.enqueue(1, task=2)
            same((result.status, result.attempts, result.errors), ("READY", 0, []))
            same((ended(result).status, result.return_value), ("SUCCESSFUL", [3]))
            found = add.get_result(result.id)
            same((found.args, found.kwargs, found.attempts), ([1], {"task": 2}, 1))
            assert found.enqueued_at <= found.started_at <= found.finished_at <= timezone.now()
            raises(exceptions.TaskResultMismatch, later.get_result, result.id)
            raises(exceptions.TaskResultDoesNotExist, add.get_result, "nothing")
            print(result.id)

            again = ended(second_time.enqueue())
            same((again.return_value, again.attempts), (again.id, 2))

            async def main():
                due = timezone.now() + datetime.timedelta(seconds=1)
                result = await later.using(run_after=due).aenqueue()
                await find_job(result.id).aresult(timeout=20)
                await result.arefresh()
                assert result.return_value >= due.timestamp()
                same((await later.aget_result(result.id)).status, "SUCCESSFUL")

            asyncio.run(main())
            """
        )
        said = {event["label"] for event in self.events("signal") if event["id"] == id}
        self.assertEqual(said, {"READY", "RUNNING", "SUCCESSFUL"})
        bare = "import django; django.setup(); from {package} import default_task_backend as it\n"
        self.assertEqual(self.python(f"print(it.get_result({id!r}).return_value)", bare), "[3]")

    def test_each_way_to_fail(self):
        self.run_pool("default: 1", app=None, job_timeout="1s")
        self.python(
            """
            for code, kind, words in [
                ("1 / 0", ZeroDivisionError, "in evaluate"),
                ("object()", TypeError, "Unsupported type"),
                ("'x' * 2**21", JobFailed, "1 MB"),
                ("time.sleep(60)", JobTimeout, "in evaluate"),
                ("os.kill(os.getpid(), 9)", JobFailed, "SIGKILL"),
            ]:
                result = ended(evaluate.enqueue(code))
                [error] = result.errors
                same((result.status, error.exception_class), ("FAILED", kind))
                assert words in error.traceback, error

            waiting = add.using(queue_name="far").enqueue(1)
            same(add.get_result(waiting.id).task.queue_name, "far")
            find_job(waiting.id).cancel()
            same(ended(waiting).errors[0].exception_class, JobCancelled)
            """
        )

    def test_a_transaction_a_test_and_what_is_refused(self):
        self.configure("default: 1", app=None)
        self.python(
            """
            with transaction.atomic():
                dropped = add.enqueue(1)
                transaction.set_rollback(True)
            raises(exceptions.TaskResultDoesNotExist, dropped.refresh)
            raises(exceptions.TaskException, add.using, priority=1)
            raises(TypeError, add.enqueue, object())

            from resque_pool.testing import capture_jobs
            with capture_jobs() as jobs:
                result = add.enqueue(1)
                jobs.run()
                same(ended(result).return_value, [1])
            """
        )
        self.assertEqual(self.redis.keys(), [])
        self.assertEqual(self.labels("signal"), ["READY", "RUNNING", "SUCCESSFUL"])
        self.assertSucceeded(self.cli("run", "store.tasks.add", 1))


class DjangoTests(BackportTests):
    package = "django.tasks"

    def setUp(self):
        if django.VERSION < (6,):
            raise SkipTest("needs Django 6")
        super().setUp()
