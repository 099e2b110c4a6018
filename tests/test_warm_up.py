"""What warming up before the fork gains, and all that it may never change."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil

from tests.postgres import need_module
from tests.support import BIN, ROOT, PoolCase, free_port, slow, wait_for

SETTINGS = """
INSTALLED_APPS = ["store"]
ROOT_URLCONF = "urls"
LANGUAGES = [("en", "English"), ("de", "German")]
LANGUAGE_CODE = "en"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}
ENGINE = "django.template.backends.django.DjangoTemplates"
TEMPLATES = [{"BACKEND": ENGINE, "DIRS": ["overrides"], "APP_DIRS": True}]
"""
URLS = """
import os, jobs
from django.urls import path
urlpatterns = [path("tea/<int:id>/", print, name="tea")]
"""
JOBS = """
import sys
from django.db import connection
from django.template.loader import render_to_string as render
from django.urls import reverse
from django.utils import translation
from jobs import note
from resque_pool import job
from store.models import Tea

@job
def ask(expression):
    try:
        note("done", eval(expression))
    except Exception as error:
        note("done", type(error).__name__)
"""
TAGS = """
import os
from django.template import Library, base
register = Library()

@register.tag
def compiled_in(parser, token):
    return base.TextNode(str(os.getpid()))
"""
MODELS = "from django.db import models\nclass Tea(models.Model): name = models.TextField()"
HAS_URLS = "'urls' in sys.modules"


class WarmCase(PoolCase):
    def ask(self, expression, queue="q"):
        count = len(self.labels())
        self.client.enqueue(queue, "ask", expression)
        return wait_for(lambda: self.labels()[count:])[0]


class DjangoTests(WarmCase):
    def setUp(self):
        super().setUp()
        self.environ["DJANGO_SETTINGS_MODULE"] = "site_settings"
        self.write("site_settings.py", SETTINGS), self.write("urls.py", URLS)
        self.write("store/__init__.py", ""), self.write("store/models.py", MODELS)
        self.write("store/jobs.py", JOBS), self.write("store/templatetags/own.py", TAGS)
        self.template = self.write("store/templates/mail.txt", "{% load own %}{% compiled_in %}")

    def warm_pool(self, **settings):
        pool = self.run_pool(**settings)
        self.assertFalse(self.ask(HAS_URLS))  # the first job doesn't wait for it
        return pool

    def sql(self, script):
        with closing(sqlite3.connect(self.dir / "db")) as database:
            database.executescript(script)

    def assertLeftOut(self, code, why):
        self.write("urls.py", f"{URLS}\n{code}")
        pool = self.warm_pool()
        self.assertFalse(self.ask(HAS_URLS), code)
        self.assertIn(f"the warm-up leaves out URLs: {why}", pool.log)
        self.assertEqual(psutil.Process(pool.workers[0]).num_threads(), 1)
        return pool

    def test_later_jobs_find_it_done_and_see_nothing_of_each_other(self):
        pool = self.warm_pool()
        self.assertTrue(self.ask(HAS_URLS))
        self.assertTrue(self.ask("'django.conf.locale.de.formats' in sys.modules"))
        self.assertEqual(self.ask("render('mail.txt')"), str(pool.workers[0]))
        self.assertEqual(self.ask("reverse('tea', args=[7])"), "/tea/7/")
        self.ask("translation.activate('de')")
        fresh = self.ask("[translation.get_language(), connection.connection]")
        self.assertEqual(fresh, ["en", None])
        self.assertFalse((self.dir / "db").exists())
        self.assertNotIn("warm-up", pool.log)

    def test_it_can_be_switched_off(self):
        self.warm_pool(warm_up="false")
        self.assertEqual([self.ask(HAS_URLS), self.ask(HAS_URLS)], [False, False])

    def test_a_preloader_does_it_for_all_but_its_first_worker(self):
        self.run_pool("a: 1\nb: 1\nc: 1", workers=3, preload=True)
        self.assertEqual(sorted(self.ask(HAS_URLS, name) for name in "abc"), [False, True, True])
        self.assertEqual([self.ask(HAS_URLS, name) for name in "abc"], [True] * 3)

    def test_a_template_that_is_broken_rewritten_or_overridden(self):
        self.write("store/templates/broken.txt", "{% if %}")
        pool = self.warm_pool()
        self.assertEqual(self.ask("render('broken.txt')"), "TemplateSyntaxError")
        self.assertEqual(self.ask("render('mail.txt')"), str(pool.workers[0]))
        was = self.template.stat()
        self.template.write_text("x" * was.st_size)
        os.utime(self.template, ns=(was.st_atime_ns, was.st_mtime_ns))
        self.assertEqual(self.ask("render('mail.txt')"), "x" * was.st_size)
        self.write("overrides/mail.txt", "new"), self.write("store/templates/broken.txt", "mended")
        self.assertEqual(self.ask("render('mail.txt') + render('broken.txt')"), "newmended")

    def test_a_migration(self):
        self.warm_pool()
        names = "list(Tea.objects.values_list('name', flat=True))"
        self.assertEqual(self.ask(names), "OperationalError")
        self.sql("create table store_tea (id, name); insert into store_tea values (1, 'green')")
        self.assertEqual(self.ask(names), ["green"])

    def test_a_database_that_is_away(self):
        need_module("psycopg")
        away = {"ENGINE": "django.db.backends.postgresql", "NAME": "db", "HOST": "127.0.0.1"}
        databases = {"default": {**away, "PORT": free_port()}}
        self.write("site_settings.py", f"{SETTINGS}\nDATABASES = {databases}")
        pool = self.warm_pool()
        self.assertEqual(self.ask("Tea.objects.count()"), "OperationalError")
        self.assertEqual((self.ask(HAS_URLS), "warm-up" in pool.log), (True, False))

    def test_a_broken_urlconf_costs_only_speed(self):
        pool = self.assertLeftOut("1 / 0", "it raises ZeroDivisionError")
        self.assertEqual(self.ask("reverse('tea', args=[7])"), "ZeroDivisionError")
        self.assertEqual(self.ask("render('mail.txt')"), str(pool.workers[0]))

    @slow
    def test_code_with_effects_is_stopped_before_them(self):
        catching = "try: jobs.Client().enqueue('other', 'Note')\nexcept BaseException: pass"
        self.extend("from resque_pool import Client")
        for code, why in [
            ("open('effect', 'w')", "it would have an effect"),
            ("os.system('touch effect')", "it would have an effect"),
            (catching, "it would have an effect"),
            ("import threading; threading.Thread().start()", "it would start a thread"),
            ("from store.models import Tea; Tea.objects.count()", "it would use the database"),
            ("kept = open('urls.py')", "it leaves a file"),
            ("import signal; signal.signal(signal.SIGQUIT, print)", "it leaves a file"),
            ("kept = [[] for _ in range(100_000)]", "it takes too much memory"),
        ]:
            pool = self.assertLeftOut(code, why)
            pool.signal("QUIT"), pool.wait_exit()
        self.assertEqual({"effect", "db"} & {*os.listdir(self.dir)}, set())
        self.assertFalse(self.redis.exists("resque:queue:other"))

    @slow
    def test_a_urlconf_that_hangs(self):
        self.assertLeftOut("import time; time.sleep(600)", "its rehearsal crashed, or took over")
        self.assertEqual(self.failures(), [])


class AlchemyTests(WarmCase):
    def run_models(self, partner):
        need_module("sqlalchemy")
        model = (
            "class {}(Base):\n __tablename__ = '{}'\n id = Column(Integer, {}primary_key=True)\n"
        )
        self.write("cups.py", "from teas import *\n" + model.format("Cup", "cups", "TEA, "))
        self.write(
            "teas.py",
            "from sqlalchemy import Column, ForeignKey, Integer, inspect, orm, select\n"
            "import jobs\n"
            "Base, TEA = orm.declarative_base(), ForeignKey('teas.id')\n"
            f"{model.format('Tea', 'teas', '')} cups = orm.relationship('Cup')\n"
            "jobs.job(name='ask')(lambda code: jobs.note('done', eval(code)))\n",
        )
        self.run_pool(app=f"teas{partner}")
        self.assertFalse(self.ask("inspect(Tea).configured"))

    def test_mappers_are_configured(self):
        self.run_models(",cups")
        self.assertTrue(self.ask("inspect(Tea).configured"))

    def test_a_model_that_only_a_job_imports(self):
        """SQLAlchemy never gets over a configuration that has failed."""
        self.run_models("")
        self.assertIn(
            "JOIN cups", self.ask("__import__('cups') and str(select(Tea).join(Tea.cups))")
        )


@slow
class ShopTests(PoolCase):
    """The benchmark's apps."""

    def prepare(self, name):
        shutil.copytree(ROOT / "benchmarks/apps" / name, self.dir, dirs_exist_ok=True)
        self.done = self.top / "done"
        self.environ |= {"DONE": str(self.done), "PATH": f"{BIN}:{self.environ['PATH']}"}
        self.assertSucceeded(self.cli(program=self.dir / "prepare"))

    def memory_after_work(self, **settings):
        queues = [f"q{number}" for number in range(20)]
        self.configure("".join(f"{name}: 1\n" for name in queues), app="shop.jobs", **settings)
        pool, total = self.start(), self.counter() + 2 * len(queues)
        for name in queues:
            self.client.enqueue_many(name, "send_receipt", [[1], [2]])
        wait_for(lambda: self.counter() == total, 120)
        pool.wait_idle(len(queues))
        # Their PSS as it would be alone, since other tests' processes share the same libraries.
        usage = [
            {name: int(size) for name, size in re.findall(r"(\w+): +(\d+) kB", text)}
            for each in psutil.Process(pool.pid).children()
            for text in [Path(f"/proc/{each.pid}/smaps_rollup").read_text()]
        ]
        memory = sum(each["Pss_Anon"] for each in usage)
        memory += max(each["Rss"] - each["Anonymous"] for each in usage)
        pool.signal("QUIT"), pool.wait_exit()
        self.assertEqual((self.failures(), self.done.stat().st_size), ([], total))
        self.assertNotIn("warm-up", pool.log)
        return memory

    def test_the_memory_of_twenty_idle_django_workers(self):
        self.prepare("django_shop")
        self.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
        for preload in ("false", "true"):
            cold = self.memory_after_work(preload=preload, warm_up="false")
            self.assertLess(self.memory_after_work(preload=preload) / cold, 1.15)

    def test_the_sqlalchemy_shop(self):
        need_module("sqlalchemy")
        self.prepare("alchemy_shop")
        self.memory_after_work(preload="true")
