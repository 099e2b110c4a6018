"""The Python worker, in each way that it can fork."""

import base64
import json

from tests.support import PoolCase, children, slow, title, wait_for


class ForkingTests(PoolCase):
    def test_bad_payloads_fail_whole(self):
        unreadable = [b"not json", b"", b"[1]", b'{"class":"Note","args":[NaN]}', b"[" * 100_000]
        unreadable.append(b'{"class":"Nope","args":["\\ud800"]}')
        unreadable.append(b'{"class":"ActiveJob::X","args":[]}')
        readable = [b'{"class":"os.system","args":[18446744073709551617,[],{}]}', b'{"args":[]}']
        readable.append(b'{"class":"Note","args":{"a":1}}')
        self.redis.rpush("resque:queue:q", b"\xff{", *unreadable, *readable)
        self.run_pool()
        self.run_one()
        binary, *entries = self.failures()
        self.assertEqual(base64.b64decode(binary["payload_base64"]), b"\xff{")
        self.assertEqual([e["payload"].encode() for e in entries[:-3]], unreadable)
        for payload, raw in zip(readable, self.redis.lrange("resque:failed", -3, -1), strict=True):
            self.assertIn(b'"payload":' + payload + b",", raw)
        self.assertEqual(entries[-3]["exception"], "UnknownJob")

    def test_misbehaving_jobs(self):
        cases = {
            "sys.exit(0)": ("SystemExit", "sys.exit(0)"),
            "os._exit(0)": ("Resque::DirtyExit", "exited with status 0"),
            "ctypes.string_at(0)": ("Resque::DirtyExit", "SIGSEGV"),
            "os.closerange(0, 4096)": ("DescriptorsClosed", "closed"),
            "raise OSError(os.fsdecode(b'\\xff'))": ("OSError", "\\udcff"),
            "raise OSError('\\U0001f600' * 5_000_000)": ("OSError", "more characters"),
            "raise type('E', (Exception,), {'__str__': None})": ("E", "__str__"),
            "raise KeyboardInterrupt('why')": ("KeyboardInterrupt", "why"),
        }
        pool = self.run_pool()
        workers = pool.workers
        for number, (code, (exception, words)) in enumerate(cases.items()):
            self.run_one(f"before {number}")
            self.client.enqueue("q", "Run", code)
            entry = self.failures(number + 1)[number]
            self.assertEqual((entry["exception"], entry["payload"]["args"]), (exception, [code]))
            self.assertIn(words, entry["error"])
            self.assertLess(len(json.dumps(entry, ensure_ascii=False).encode()), 100_000)
        self.run_one()
        wait_for(lambda: self.counter() == 2 * len(cases) + 1)
        self.assertEqual((pool.workers, len(self.failures())), (workers, len(cases)))

    def test_a_job_may_use_processes_of_its_own(self):
        """Its forks take no jobs, and signals reach them as they would anywhere else."""
        code = (
            "import multiprocessing as m\n"
            "p = m.get_context('fork').Process(target=time.sleep, args=(600,))\n"
            "p.start(); wait = time.monotonic() + 10\n"
            "while p.is_alive() and time.monotonic() < wait: p.terminate(); p.join(0.05)\n"
            "assert p.exitcode == -15\n"
            "assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])\n"
            "assert sys.stdin.read() == ''\n"
            "assert os.popen('ls /proc/self/fd').read().split() == list('0123')\n"
            "assert os.system('test ! -e /proc/self/fd/3') == 0\n"
            "pid = os.fork()\n"
            "if pid: os.waitpid(pid, 0)"
        )
        self.run_pool("q: 1", "--term-graceful-wait")
        self.client.enqueue("q", "Run", code)
        self.run_one()
        wait_for(lambda: self.counter() == 2)
        self.assertEqual(self.failures(), [])

    def test_a_jobs_own_fork_speaks_only_for_itself(self):
        pool = self.run_pool()
        for end in ("sys.exit(3)", "{}['in the helper']", "0"):
            self.client.enqueue(
                "q", "Run", f"note('done', os.wait()[1] >> 8) if os.fork() else {end}"
            )
        wait_for(lambda: self.counter() == 3)
        self.assertEqual((self.labels(), self.failures()), ([3, 1, 0], []))
        self.assertIn("KeyError: 'in the helper'", pool.log)

    def test_async(self):
        self.run_pool()
        self.client.enqueue("q", "Async", "a")
        wait_for(lambda: self.labels() == ["a"])

    def test_a_jobs_own_timeout_reaches_into_c(self):
        self.run_pool()
        self.run_one("warm")
        self.hold(job="StuckInC")
        self.assertIn("timeout of 0.3 s", self.failures(1)[0]["error"])

    def test_hooks(self):
        self.write(
            "hooked.py",
            """
            from jobs import note
            from resque_pool import after_fork, around_job, on_worker_start

            on_worker_start(lambda: note("hook", "start"))
            after_fork(lambda: note("hook", "fork"))

            @around_job
            def wrap(job):
                note("hook", f"before {job.name} {job.queue} {job.args[0]}")
                try:
                    yield
                except ValueError:
                    note("hook", "error")
                    raise
            """,
        )
        pool = self.run_pool(app="hooked")
        self.client.enqueue("q", "Work", "a", 0, True)
        job = self.run_one("b")
        expected = ["start", "fork", "before Work q a", "error", "fork", "before Note q b"]
        self.assertEqual(self.labels("hook"), expected)
        hooks = self.events("hook")
        self.assertEqual([hooks[0]["pid"], hooks[-1]["pid"]], [*pool.workers, job["pid"]])
        self.assertEqual(len(self.failures()), 1)


@slow
class ReusingTests(ForkingTests):
    settings = {"jobs_per_fork": "unlimited"}


@slow
class PreloadedTests(ForkingTests):
    settings = {"preload": True}


class OtherTests(PoolCase):
    @slow
    def test_jobs_per_fork(self):
        for quota, expected in ((1, [1] * 7), (3, [3, 3, 1]), ("unlimited", [7])):
            pool = self.run_pool(jobs_per_fork=quota)
            self.client.enqueue_many("q", "Note", [[quota]] * 7)
            wait_for(lambda quota=quota: self.labels().count(quota) == 7)
            pids = [event["pid"] for event in self.events() if event["label"] == quota]
            self.assertEqual([pids.count(pid) for pid in dict.fromkeys(pids)], expected)
            [worker] = pool.wait_idle(1)
            idle = [] if quota == 1 else ["resque-1.0: Idle"]
            wait_for(lambda worker=worker, idle=idle: [*map(title, children(worker))] == idle)
            pool.signal("QUIT")
            pool.wait_exit()

    def test_no_twisted_in_a_worker(self):
        self.run_pool()
        code = (
            "note('done', [m for m in ('twisted', 'redis', 'yaml', 'psutil') if m in sys.modules])"
        )
        self.client.enqueue("q", "Run", code)
        self.assertEqual(wait_for(self.labels), [[]])

    def test_a_worker_with_no_job_takes_nothing(self):
        self.write("empty.py", "")
        for app in (None, "empty"):
            self.client.enqueue("q", "PhpJob")
            pool = self.run_pool(app=app)
            pool.wait_log("`app`")
            self.assertIn("`command`", pool.log)
            pool.signal("QUIT")
            pool.wait_exit()
        self.assertEqual((self.redis.llen("resque:queue:q"), self.failures()), (2, []))

    def test_an_apps_own_modules_do_not_shadow_ours(self):
        self.write("json.py", "raise SystemExit('the wrong json')")
        self.run_pool()
        self.assertEqual(self.run_one()["label"], "one")

    @slow
    def test_heartbeats_go_on_during_a_job_and_when_idle(self):
        self.run_pool(
            "q: 1\nworkers: {r: {jobs_per_fork: 9}, s: {jobs_per_fork: 9}, t: 1}", workers=4
        )
        self.hold("a", "q"), self.hold("b", "r"), self.run_one("c", "s")
        first = self.redis.hgetall("resque:workers:heartbeat")
        self.redis.config_resetstat()
        wait_for(
            lambda: not first.items() & self.redis.hgetall("resque:workers:heartbeat").items()
        )
        self.assertEqual(len(first), 4)
        pops = self.redis.info("commandstats").get("cmdstat_lpop", {}).get("calls", 0)
        self.assertLessEqual(pops, 1)  # the end of job c at most: nobody has polled

    @slow
    def test_a_job_wakes_only_a_few_of_many_idle_workers(self):
        self.run_pool("q: 30", workers=30, preload=True)
        self.redis.config_resetstat()
        for number in range(20):
            self.run_one(number)
        self.assertLess(self.redis.info("commandstats")["cmdstat_lpop"]["calls"], 20 * 8)

    def test_a_server_that_refuses_tracking(self):
        self.redis.execute_command("ACL", "SETUSER", "default", "-client", "-hello", "-info")
        self.run_pool('"a,*": 3', workers=3)
        for queue in ("a", "new", "a"):
            self.client.enqueue(queue, "Note", queue)
            wait_for(lambda: not self.redis.exists("resque:queue:a", "resque:queue:new"), 3)
        wait_for(lambda: self.counter() == 3)
        swap = self.redis.pipeline().srem("resque:queues", "new").sadd("resque:queues", "other")
        swap.rpush("resque:queue:other", '{"class":"Note","args":[1]}').execute()
        wait_for(lambda: self.counter() == 4)

    def test_an_app_that_starts_over_max_memory_is_backed_off(self):
        self.write("fat.py", "import jobs; jobs.grow('import', 60)")
        self.configure("q: 1", app="fat", max_memory="20MB")
        self.start().wait_log("starting another in 1 s")

    def test_namespace(self):
        self.run_pool(namespace="shop:jobs")
        self.assertSucceeded(self.cli("enqueue", "q", "Chain", "x"))
        wait_for(lambda: self.redis.get("shop:jobs:stat:processed") == b"2")
        self.assertEqual(self.redis.keys("resque*"), [])

    @slow
    def test_django(self):
        self.write(
            "site_settings.py",
            """
            INSTALLED_APPS = ["billing"]
            DATABASES = {"default": {
                "ENGINE": "django.db.backends.sqlite3", "NAME": "db", "CONN_MAX_AGE": 0}}
            """,
        )
        self.write(
            "billing/jobs.py",
            """
            from django.db import connection
            from jobs import note
            from resque_pool import job, on_worker_start

            connection.cursor().execute("select 1")
            on_worker_start(lambda: connection.cursor().execute("select 1"))

            @job
            def query(label):
                inherited = connection.connection is not None
                note("done", [inherited, connection.cursor().execute("select 7").fetchone()[0]])
            """,
        )
        self.write("billing/__init__.py", "")
        groups = "workers: {a: 1, b: {preload: true}, c: {preload: true, jobs_per_fork: 9}}"
        env = {"DJANGO_SETTINGS_MODULE": "site_settings"}
        pool = self.run_pool(groups, workers=3, env=env, app=None)
        for queue in "aabbcc":
            self.client.enqueue(queue, "query", queue)
        wait_for(lambda: self.counter() == 6)
        self.assertEqual(self.labels(), [[False, 7]] * 6)
        self.assertNotIn("WARNING", pool.log)
