"""From the first release, whose code is taken from this repository's history."""

import os
import shutil
import subprocess
import sys

from twisted.trial.unittest import SkipTest

from tests.support import ROOT, PoolCase, gone, kill_all_but, wait_for

FIRST_RELEASE = "e28aef8"
MAIN = "from resque_pool.cli.main import main; main()"


class UpgradeTests(PoolCase):
    def setUp(self):
        super().setUp()
        self.site = self.top / "site"  # stands for the virtualenv's packages
        self.site.mkdir()
        archive = ["git", "-C", ROOT, "archive", FIRST_RELEASE, "resque_pool"]
        files = subprocess.run(archive, capture_output=True) if shutil.which("git") else None
        if not files or files.returncode:
            raise SkipTest("needs the repository's history")
        subprocess.run(["tar", "-x", "-C", self.site], input=files.stdout, check=True)
        self.environ["PYTHONPATH"] = str(self.site)

    def start_old(self):
        self.configure("q: 2\nworkers: {r: {preload: true, on_interrupt: requeue}}")
        pool = self.start("-c", MAIN, program=os.path.basename(sys.executable))
        pool.wait_idle(3)
        return pool

    def upgrade(self):
        shutil.rmtree(self.site / "resque_pool")
        (self.site / "resque_pool").symlink_to(ROOT / "resque_pool")

    def test_a_reload_fails_safely_and_a_hot_swap_upgrades(self):
        old = self.start_old()
        workers, job = old.workers, self.hold()
        self.upgrade()
        self.assertRefused(self.cli("reload"), "the reload failed")
        self.assertEqual(old.workers, workers)
        self.assertIn(self.run_one("old")["worker"], workers)

        new = self.daemon("--daemon", "--hot-swap")
        self.assertEqual(old.wait_exit(), 0)
        self.assertIn(self.run_one("new", "r")["worker"], new.workers)
        self.release()
        wait_for(lambda: gone(job["worker"]) and self.registered_pids() == sorted(new.workers))
        self.assertEqual((self.labels(), self.failures()), (["old", "new", "held"], []))

    def test_what_it_stored_is_read(self):
        old = self.start_old()
        self.client.enqueue("q", "Work", "failed", 0, True)
        self.client.enqueue("q", "Flaky", "retried", 9)
        later = "import resque_pool; resque_pool.Client().enqueue_in(4, 'q', 'Note', 'later')"
        self.assertSucceeded(self.cli("-c", later, program=os.path.basename(sys.executable)))
        self.assertTrue(self.redis.exists("resque:delayed_queue_schedule"))
        self.wait_started("retried"), self.failures(1)
        self.hold("cut", "q"), self.hold("requeued", "r")
        kill_all_but(self.server.process.pid)
        self.assertTrue(gone(old.pid))

        self.upgrade()
        self.start()
        self.wait_started("requeued", 2)
        names = sorted(entry["payload"]["args"][0] for entry in self.failures(3))
        self.assertEqual(names, ["cut", "failed", "retried"])
        self.assertEqual(self.labels("start").count("retried"), 3)
        wait_for(lambda: "later" in self.labels())
        self.assertIn("retried 3 jobs", self.cli("failed", "retry", "--all").stdout)

    def test_a_release_with_another_protocol_fails_the_reload(self):
        shutil.rmtree(self.site / "resque_pool")
        shutil.copytree(ROOT / "resque_pool", self.site / "resque_pool")
        pool = self.run_pool()
        messages = self.site / "resque_pool/protocol/messages.py"
        messages.write_text(messages.read_text().replace("VERSION = 1", "VERSION = 999"))
        self.assertRefused(self.cli("reload"), "version 1 of the protocol", "--hot-swap")
        self.assertEqual([self.run_one()["worker"]], pool.workers)
