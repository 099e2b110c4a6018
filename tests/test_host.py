"""Hosts that limit, forbid or clean up what the pool relies on."""

import os
import shutil
import signal

from resque_pool.config import places
from tests.support import PoolCase, gone, slow, wait_for

# gVisor shows RLIMIT_LOCKS as unlimited, and refuses to set it.
GVISOR = """
    import resource
    real = resource.prlimit
    def prlimit(pid, limit, *new):
        if new and limit in (10, 15):
            raise PermissionError(1, "Operation not permitted")
        return real(pid, limit, *new)
    resource.prlimit = prlimit
"""

STEPPED_BACK = """
    import os, time
    time.time = lambda real=time.time: real() - 3600 * os.path.exists("stepped")
"""


class ClockTests(PoolCase):
    def test_a_step_of_the_wall_clock_stalls_no_service(self):
        site = self.write("site/sitecustomize.py", STEPPED_BACK).parent
        self.run_pool(env={"PYTHONPATH": str(site)})
        self.write("stepped", "")
        self.client.enqueue_in(2, "q", "Note", "later")
        self.assertEqual(wait_for(self.labels), ["later"])


class TagTests(PoolCase):
    def assertOrphansEnd(self, **how):
        self.configure("q: 1", on_interrupt="requeue")
        self.start(**how)
        job = self.hold(job="HoldWithHelpers")
        os.kill(job["worker"], signal.SIGKILL)
        self.wait_started("held", 2)
        self.assertTrue(gone(job["pid"], *job["helpers"]))

    def test_a_limit_on_locks(self):
        self.assertOrphansEnd(prefix=["prlimit", "--locks=100000"])

    def test_a_kernel_that_refuses_the_limit(self):
        site = self.write("site/sitecustomize.py", GVISOR).parent
        self.assertOrphansEnd(env={"PYTHONPATH": str(site)})


class CleanerTests(PoolCase):
    def test_files_are_kept_fresh_and_made_again(self):
        pool = self.run_pool()
        runtime = places.runtime_path(str(self.dir))
        for path in runtime.iterdir():
            os.utime(path, (0, 0), follow_symlinks=False)
        places.refresh_runtime(str(self.dir))
        self.assertNotIn(0, [path.lstat().st_mtime for path in runtime.iterdir()])
        shutil.rmtree(runtime)
        wait_for(lambda: self.cli("status").returncode == 0)
        self.assertEqual(self.status()["pid"], pool.pid)


class LogTests(PoolCase):
    @slow
    def test_they_follow_the_release_that_runs(self):
        self.configure("q: 1")
        current, log = self.deploy("1"), "log/resque-pool.stdout.log"
        self.daemon("-d", cwd=current)
        for name, app, running in [("2", "missing", "1"), ("3", "jobs", "3")]:
            self.configure("q: 1", app=app)
            self.deploy(name)
            self.assertEqual(self.cli("reload", cwd=current).returncode, app == "missing")
            self.assertSucceeded(self.cli("reopen-logs", cwd=current))
            self.assertSucceeded(self.cli("scale", "q", f"1..{name}", cwd=current))
            self.client.enqueue("q", "Talk", name)
            path = self.top / "releases" / running / log
            for words in (f"scaling to 1..{name}", f"out {name}"):
                wait_for(lambda path=path, words=words: words in path.read_text())
