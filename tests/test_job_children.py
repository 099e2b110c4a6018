"""What ordinary Python apps need of a job child, in each way that it can be forked."""

import gzip
import http.server
import os
import signal
import threading

from tests.support import PoolCase, free_port, gone, slow, wait_for


class AppCase(PoolCase):
    def run_app(self, code, **settings):
        self.write("shop.py", code)
        text = (self.dir / "shop.py").read_text()
        start = (
            "import asyncio, logging, os, time\nfrom jobs import note\nfrom resque_pool import *\n"
        )
        self.write("shop.py", start + text)
        return self.run_pool(app="shop", **settings)

    def run_jobs(self, name, count):
        self.client.enqueue_many("q", name, [[number] for number in range(count)])
        wait_for(lambda: self.counter() >= count)


class ForkingTests(AppCase):
    @slow
    def test_what_a_job_wrote_arrives_once(self):
        received = []

        class Sentry(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                received.append(
                    gzip.decompress(self.rfile.read(int(self.headers["content-length"])))
                )
                self.send_response(200), self.end_headers()

            def log_message(self, *_):
                pass

        sentry = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Sentry)
        threading.Thread(target=sentry.serve_forever, daemon=True).start()
        self.addCleanup(sentry.server_close), self.addCleanup(sentry.shutdown)
        pool = self.run_app(
            f"""
            import atexit, logging.handlers, queue, sentry_sdk
            from opentelemetry.sdk import trace
            from opentelemetry.sdk.trace import export
            dsn = "http://key@127.0.0.1:{sentry.server_port}/1"
            sentry_sdk.init(dsn)
            sentry_sdk.capture_message("loaded")
            provider = trace.TracerProvider()
            exporter = export.ConsoleSpanExporter("", open("spans", "a"), lambda span: span.name)
            provider.add_span_processor(export.BatchSpanProcessor(exporter))
            audit = logging.getLogger("audit")
            audit.addHandler(logging.handlers.MemoryHandler(999, 99, logging.FileHandler("audit")))
            queued, records = logging.getLogger("queued"), queue.Queue()
            queued.addHandler(logging.handlers.QueueHandler(records))
            logging.handlers.QueueListener(records, logging.FileHandler("queued")).start()
            rows = open("rows", "a")
            atexit.register(os.remove, "rows")
            rows.write("i"), audit.warning("i")
            on_child_exit(lambda: note("exit", ""))

            @job
            def write(n):
                provider.get_tracer("shop").start_span(str(n)).end()
                rows.write(str(n)), audit.warning(n), queued.warning(n)
                n or sentry_sdk.set_tag("only", "in-the-first")
                sentry_sdk.capture_message(f"error-{{n}}") if n < 9 else {{}}[f"error-{{n}}"]
            """
        )
        self.run_jobs("write", 10)
        self.assertEqual((self.dir / "rows").read_text(), "i0123456789")
        self.assertEqual((self.dir / "audit").read_text().split(), list("i0123456789"))
        self.assertEqual((self.dir / "queued").read_text().split(), list("0123456789"))
        self.assertIn('shop.py", line', pool.log)
        self.assertSucceeded(self.cli("stop"))
        self.assertEqual((self.dir / "spans").read_text(), "0123456789")
        self.assertEqual(
            [sum(b"error-%d" % n in e for e in received) for n in range(10)], [1] * 10
        )
        self.assertEqual(sum(b'"only":"in-the-first"' in event for event in received), 1)
        self.assertEqual(len(self.events("exit")), 1 if self.settings.get("jobs_per_fork") else 10)

    @slow
    def test_a_thread_that_keeps_logging(self):
        self.run_app(
            """
            import threading
            logging.basicConfig(handlers=[logging.FileHandler(os.devnull)])

            def chatter():
                while True:
                    logging.warning("x"), print(end="", flush=True), time.sleep(0)

            on_worker_start(lambda: threading.Thread(target=chatter, daemon=True).start())
            job(name="talk")(lambda n: (logging.warning(n), print(n)))
            """,
            jobs_per_fork=2 if self.settings.get("jobs_per_fork") else 1,
        )
        self.run_jobs("talk", 200)
        self.assertEqual(self.failures(), [])

    @slow
    def test_gevent(self):
        self.run_app(
            """
            from gevent import monkey, joinall, spawn
            monkey.patch_all()
            job(name="both")(lambda n: joinall([spawn(time.sleep, 0.01), spawn(note, "done", n)]))
            """
        )
        self.run_jobs("both", 3)
        self.assertEqual(self.labels(), [0, 1, 2])
        self.run_one()
        self.assertSucceeded(self.cli("reload")), self.run_one("two")
        self.assertSucceeded(self.cli("stop"))

    def test_each_job_starts_afresh(self):
        self.run_app(
            """
            import multiprocessing, numpy.random, tempfile

            @job
            def square(n):
                return n * n

            @job
            def draw(n):
                note("done", [os.getcwd(), numpy.random.rand()])
                with multiprocessing.Pool(1) as pool:
                    assert pool.map(square, [2, 3]) == [4, 9]
                with tempfile.TemporaryDirectory() as deleted:
                    os.chdir(deleted if n else "/")
            """
        )
        self.run_jobs("draw", 3)
        places, numbers = map(set, zip(*self.labels(), strict=True))
        self.assertEqual((places, len(numbers), self.failures()), ({str(self.dir)}, 3, []))

    def test_async_hooks(self):
        self.run_app(
            """
            import contextvars
            user = contextvars.ContextVar("user", default=None)

            for hook in (on_worker_start, after_fork, on_child_exit):
                @hook
                async def run(name=hook.__name__):
                    await asyncio.sleep(0), note("hook", name)

            @around_job
            async def wrap(running):
                token = user.set(running.name)
                try:
                    yield
                except KeyError:
                    note("hook", "error")
                    raise
                finally:
                    user.reset(token)

            @job
            async def waits(n):
                note("done", user.get())

            job(name="plain")(lambda n: {}[asyncio.run(asyncio.sleep(0))])
            """
        )
        self.run_jobs("waits", 1)
        self.client.enqueue("q", "plain", 0)
        self.assertEqual(
            (self.failures(1)[0]["exception"], self.labels()), ("KeyError", ["waits"])
        )
        self.assertSucceeded(self.cli("stop"))
        expected = {"on_worker_start", "after_fork", "error", "on_child_exit"}
        self.assertEqual(set(self.labels("hook")), expected)

    def test_a_timeout(self):
        pool = self.run_app(
            """
            import subprocess

            @job(timeout=0.5)
            def polite(n):
                try:
                    note("start", subprocess.Popen(["setsid", "sleep", "600"]).pid)
                    time.sleep(600)  # stuck
                finally:
                    note("finally", n)

            @job(timeout=0.5)
            async def waiting(n):
                try:
                    await asyncio.sleep(600)  # stuck
                finally:
                    note("finally", n)

            @job(timeout=0.5)
            def stubborn(n):
                while True:
                    try:
                        time.sleep(600)  # stuck
                    except BaseException:
                        pass
            """
        )
        for name in ("polite", "waiting", "stubborn"):
            self.client.enqueue("q", name, name)
            pool.wait_log(f"{name} from q failed: JobTimeout")
        self.run_one()
        for entry in self.failures(3):
            self.assertEqual(entry["exception"], "JobTimeout")
            self.assertIn("# stuck", "".join(entry["backtrace"]))
        self.assertEqual(self.labels("finally"), ["polite", "waiting"])
        self.assertTrue(gone(*self.labels("start")))


@slow
class ReusingTests(ForkingTests):
    settings = {"jobs_per_fork": "unlimited"}


class ReusedChildTests(AppCase):
    settings = ReusingTests.settings
    test_each_job_starts_afresh = ForkingTests.test_each_job_starts_afresh

    def test_a_failed_jobs_tasks_end_with_it(self):
        self.run_app(
            """
            async def background():
                try:
                    await asyncio.sleep(0.01), note("done", "leaked")
                finally:
                    note("ended", "")

            @job
            async def fails(n):
                task = asyncio.ensure_future(background())
                await asyncio.sleep(0.1 if n else 0), 1 / n
            """
        )
        self.client.enqueue("q", "fails", 0), self.client.enqueue("q", "Async", "next")
        wait_for(lambda: self.counter() == 2)
        self.assertEqual(
            [(e["kind"], e["label"]) for e in self.events()], [("ended", ""), ("done", "next")]
        )

    def test_djangos_async_connections(self):
        self.write(
            "site_settings.py",
            'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db",\n'
            '    "CONN_MAX_AGE": None}}',
        )
        self.run_app(
            """
            from asgiref.sync import sync_to_async
            from django.db import connections

            def query_and_lose_the_connection():
                connection = connections["default"]
                connection.cursor().execute("select 1")
                connection.connection.close()
                connection.is_usable = lambda: False

            @job
            async def query(n):
                await sync_to_async(query_and_lose_the_connection)()
            """,
            env={"DJANGO_SETTINGS_MODULE": "site_settings"},
        )
        self.run_jobs("query", 3)
        self.assertEqual(self.failures(), [])


@slow
class PreloadedTests(ForkingTests):
    settings = {"preload": True}


class OtherTests(AppCase):
    def test_sentry_with_nothing_to_send_holds_up_no_job(self):
        self.run_app(
            f"""
            import sentry_sdk
            sentry_sdk.init("http://key@127.0.0.1:{free_port()}/1", shutdown_timeout=600)
            """
        )
        self.run_jobs("Note", 5)
        self.assertNotIn("to exit", self.pools[0].log)

    @slow
    def test_a_child_that_hangs_as_it_exits(self):
        self.run_app("on_child_exit(lambda: time.sleep(600))")
        job = self.run_one()
        wait_for(lambda: gone(job["pid"]))
        self.assertEqual((self.counter(), self.failures()), (1, []))

    def test_libraries_log_from_warning_up(self):
        library = "import logging\ndef get(name):\n    logging.getLogger(name).%s"
        site = self.write("site-packages/web.py", library % "info('secret of ' + name)").parent
        pool = self.run_app(
            """
            import web
            logging.getLogger("chosen").setLevel(logging.INFO)

            @job
            def call(n):
                web.get("web.client"), web.get("chosen")
                logging.getLogger("web").warning("slow"), logging.info("own record")
            """,
            env={"PYTHONPATH": str(site)},
        )
        self.run_jobs("call", 1)
        shown = [
            words in pool.log for words in ("of web.client", "of chosen", "slow", "own record")
        ]
        self.assertEqual(shown, [False, True, True, True])

    def test_a_fork_that_a_job_left_does_not_hide_that_the_next_never_started(self):
        self.run_app(
            "job(name='forks')(lambda n: note('start', n) if os.fork() else time.sleep(600))",
            jobs_per_fork="unlimited",
        )
        self.run_jobs("forks", 1)
        os.kill(child := self.wait_started(0)["pid"], signal.SIGSTOP)
        self.client.enqueue("q", "Note", "next")
        wait_for(lambda: self.status()["groups"][0]["workers"][0]["jobs"])
        os.kill(child, signal.SIGKILL)
        wait_for(lambda: self.counter() == 2)
        self.assertEqual((self.labels(), self.failures()), (["next"], []))

    def test_the_attempt_number(self):
        self.run_app(
            """
            @job(retries=2, retry_delay=0)
            def flaky(n):
                note("done", attempt())
                raise ValueError
            """
        )
        self.run_jobs("flaky", 1)
        self.assertEqual(self.labels(), [1, 2, 3])
