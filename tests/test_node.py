"""The real node-resque, as a client, as a dashboard's API and as a worker."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

from twisted.trial.unittest import SkipTest

from tests.support import CLASSIC, ROOT, Pool, PoolCase, gone, need, slow, title, wait_for

NODE = ROOT / "tests" / "node"


class NodeCase(PoolCase):
    def setUp(self):
        need("node")
        if not (NODE / "node_modules").exists():
            error = RuntimeError if os.environ.get("CI") else SkipTest
            raise error("needs `npm install --prefix tests/node`")
        super().setUp()

    def api(self, code):
        argv = ["node", NODE / "api.js", str(self.server.port), code]
        return json.loads(subprocess.check_output(argv, timeout=300))


class WheelTests(NodeCase):
    def install(self):
        """Build a wheel, and install it in a new virtualenv outside the checkout."""
        source, venv = self.top / "source", self.top / "venv"
        junk = shutil.ignore_patterns(".*", "node_modules", "_trial_temp*", "*.egg-info", "build")
        shutil.copytree(ROOT, source, ignore=junk)
        pip = [sys.executable, "-m", "pip", "--quiet"]
        subprocess.run([*pip, "wheel", "--no-deps", "-w", self.top, source], check=True)
        shutil.rmtree(source)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        # trial --jobs sets PYTHONPATH, through which pip would find everything installed already.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        install = [venv / "bin/pip", "-q", "install", *self.top.glob("*.whl")]
        subprocess.run(install, env=env, check=True)
        return venv / "bin"

    def test_ten_thousand_jobs_from_node(self):
        if not os.environ.get("CI"):
            raise SkipTest("installs from the package index; set CI=true")
        twistd = self.install() / "twistd"
        for quota in (1, "unlimited"):
            self.redis.flushall()
            (self.top / "ledger").unlink(missing_ok=True)
            self.configure(CLASSIC, jobs_per_fork=quota)
            self.assertSucceeded(self.cli("resque-pool", "-E", "production", program=twistd))
            pool = Pool(int((self.dir / "twistd.pid").read_text()), self.dir / "twistd.log")
            workers = pool.wait_idle(7)
            self.api(
                """
                for (let n = 0; n < 10000; n++)
                  await queue.enqueue(["foo", "bar", "baz"][n % 3], "Note", [n]);
                await queue.enqueue("baz", "Work", ["oops", 0, true]);
                """
            )
            wait_for(lambda: self.counter() == 10_001, timeout=120)
            self.assertEqual(
                sorted(self.labels(), key=str), sorted([*range(10_000), "oops"], key=str)
            )

            job = self.hold(quota, "baz")
            listed, busy, stats, [failure] = self.api(
                "return [await queue.workers(), await queue.allWorkingOn(),"
                " await queue.stats(), await queue.failed(0, -1)]"
            )
            host = socket.gethostname()
            self.assertEqual(set(listed), {f"{host}:{pid}" for pid in workers})
            self.assertEqual(sorted(listed.values()), ["bar"] * 2 + ["foo"] + ["foo,bar,baz"] * 4)
            self.assertEqual(busy[f"{host}:{job['worker']}"]["payload"]["class"], "Hold")
            self.assertEqual((stats["processed"], stats["failed"]), ("10001", "1"))
            self.assertEqual((failure["error"], failure["queue"]), ("oops", "baz"))
            self.release(quota)
            pool.signal("QUIT")
            pool.wait_exit()


class WorkerTests(NodeCase):
    def mixed_pool(self, **settings):
        env = {"NODE_PATH": str(NODE / "node_modules"), "JOBS": str(NODE / "jobs.js")}
        node = {"command": ["node", str(ROOT / "etc/node/worker.js")], "env": env}
        self.configure(f"q: 1\nworkers: {json.dumps({'n': node})}", **settings)
        pool = self.start()
        wait_for(lambda: self.redis.hlen("resque:workers:heartbeat") == 2)
        return pool

    def test_it_runs_what_we_enqueue_and_what_we_delay(self):
        self.mixed_pool()
        value = {"é": [[], {}, None, 1.5]}
        self.assertTrue(self.run_one(value, "n")["node"])
        self.client.enqueue_in(0, "n", "Note", "ours")
        self.api('await queue.enqueueIn(0, "q", "Note", ["theirs"])')
        wait_for(lambda: {"ours", "theirs"} <= set(self.labels()[1:]))

    @slow
    def test_pause_reload_and_quit(self):
        pool = self.mixed_pool()
        pool.signal("USR2")
        wait_for(lambda: len(self.registered()) == 1)
        self.client.enqueue("n", "Hold", "held")
        pool.signal("CONT")
        job = self.wait_started("held")
        pool.signal("HUP")
        wait_for(lambda: self.status()["groups"][1]["workers"][0]["state"] == "stopping")
        self.assertEqual(self.status()["groups"][1]["workers"][0]["job"]["class"], "Hold")
        self.release()
        self.assertNotEqual(self.run_one(queue="n")["pid"], job["pid"])
        pool.signal("QUIT")
        self.assertEqual(pool.wait_exit(), 0)
        self.assertEqual((self.labels(), self.failures()), (["held", "one"], []))
        self.assertEqual(self.redis.keys("resque:worker*"), [])

    def test_its_job_is_failed_and_never_requeued(self):
        pool = self.mixed_pool(on_interrupt="requeue")
        ends = [
            lambda job: os.kill(job["pid"], signal.SIGKILL),
            lambda job: pool.signal("USR1"),
            lambda job: pool.signal("TERM"),
        ]
        for number, end in enumerate(ends):
            job = self.hold(number, "n")
            self.assertIn("worker.js", title(job["pid"]))
            end(job)
            self.assertEqual(self.failures(number + 1)[number]["payload"]["args"], [number])
            self.assertTrue(gone(job["pid"]))
        self.assertEqual(self.labels("start"), [0, 1, 2])

    def test_nodes_pruner_leaves_ours(self):
        self.mixed_pool()
        self.hold()
        self.assertEqual(self.api("return await queue.cleanOldWorkers(60000)"), {})
        self.assertEqual(len(self.registered()), 2)
