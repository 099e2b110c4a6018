"""Reloads, and releases that fail."""

import os
import shutil
import signal

from tests.support import children, gone, wait_for


class Reloads:
    def test_through_a_repointed_symlink(self):
        self.configure("q: 2", **self.settings)
        current = self.deploy("one")
        pool = self.start(cwd=current)
        self.assertEqual(self.run_one("a")["release"], "one")
        self.configure("q: 2\nr: 1", **self.settings)
        self.deploy("two")
        shutil.rmtree(self.top / "releases/one")
        self.assertSucceeded(self.cli("reload", cwd=current))
        self.assertEqual(self.run_one("b")["release"], "two")
        self.assertEqual(self.status(cwd=self.top / "releases/two")["pid"], pool.pid)
        pool.wait_idle(3)
        wait_for(lambda: len(children(pool.pid)) == 3 + bool(self.settings.get("preload")))

    def test_a_broken_release_leaves_the_old_one_running(self):
        self.configure("q: 2", start_timeout=2, **self.settings)
        current = self.deploy("good")
        pool = self.start(cwd=current)
        old = pool.wait_idle(2)
        for name, code, words in [
            ("raises", "<?php (", self.language.syntax_error),
            ("crashes", self.language.abort, "SIGABRT"),
            ("hangs", self.language.hang, "start_timeout"),
        ]:
            self.write(f"jobs{self.language.suffix}", code)
            self.deploy(name)
            result = self.cli("reload", cwd=current)
            self.assertEqual(result.returncode, 1)
            self.assertIn(words, result.stderr)
            self.assertEqual(pool.wait_idle(2), old)
            self.assertRegex(self.cli("status", cwd=current).stdout, f"last exit: .*{words}")
        wait_for(lambda: len(children(pool.pid)) == 2 + bool(self.settings.get("preload")))
        for pid in old:
            os.kill(pid, signal.SIGKILL)
        self.assertEqual(self.run_one()["release"], "good")

    def test_a_release_that_lacks_a_waiting_class(self):
        pool = self.run_pool()
        old, app = pool.workers, self.dir / f"jobs{self.language.suffix}"
        self.hold()
        for name in ("Stray", "Work", "Note"):
            self.client.enqueue("q", name, "waited")
        code = app.read_text()
        app.write_text(code.replace("Note", "Renamed"))
        self.assertRefused(self.cli("reload"), "which the running release can: Note.")
        self.assertEqual(pool.workers, old)
        app.write_text(code)
        self.assertSucceeded(self.cli("reload"))  # no release has known Stray
        self.release()
        wait_for(lambda: self.labels() == ["held", "waited", "waited"])

    def test_reloads_during_one_long_job(self):
        self.configure("q: 1", scheduler=True, **self.settings)
        current = self.deploy("one")
        self.start(cwd=current)
        self.hold()
        self.deploy("two")
        self.assertSucceeded(self.cli("reload", cwd=current))
        self.write(f"jobs{self.language.suffix}", "<?php (")
        often = {"cron": "* * * * * *", "class": "OnlyInThree", "queue": "q"}
        self.configure("q: 1", schedule={"often": often}, **self.settings)
        self.deploy("three")
        self.assertEqual(self.cli("reload", cwd=current).returncode, 1)
        self.release()
        self.client.enqueue_in("2s", "q", "Note", "later")
        wait_for(lambda: "later" in self.labels())
        self.assertEqual((self.events()[-1]["release"], self.failures()), ("two", []))

    def test_a_serial_queue_stays_serial(self):
        pool = self.run_pool()
        self.client.enqueue_many("q", "Work", [[n, 0.02] for n in range(100)])
        while len(self.labels()) < 100:
            pool.signal("HUP")
            self.assertSucceeded(self.cli("reload"))
        steps = [(event["kind"], event["label"]) for event in self.events()]
        self.assertEqual(steps, [(kind, n) for n in range(100) for kind in ("start", "done")])
        self.assertGreater(len({event["worker"] for event in self.events()}), 1)

    def test_a_long_job_and_little_memory(self):
        pool = self.run_pool("q: 3\nr: 1", workers=4, reload_surge=1)
        old, job = pool.workers, self.hold()
        pool.signal("HUP")
        most = 0

        def others_are_replaced():
            nonlocal most
            most = max(most, sum(not gone(pid) for pid in pool.workers))
            return set(old) & set(pool.workers) == {job["worker"]}

        wait_for(others_are_replaced)
        self.assertEqual(most, 5)
        self.release()
        pool.wait_replaced(old)
        self.assertEqual(self.failures(), [])
