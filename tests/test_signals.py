"""Signals at the pool's start, in a terminal and to a daemon."""

import os
import pty
import re

from tests.support import BIN, Pool, PoolCase, gone, slow, title, wait_for


class OtherTests(PoolCase):
    @slow
    def test_signals_during_start_up(self):
        """They come while the file is being rendered, long before the reactor runs."""
        self.configure("q: 2")
        script = 'touch began; until [ -e go ]; do sleep 0.01; done; cat "$1"'
        for names in (["QUIT"], ["INT"], ["TERM"], ["HUP", "USR1", "USR2"]):
            pool = self.start("--render", f"sh -c '{script}' sh")
            wait_for((self.dir / "began").exists)
            for name in names:
                pool.signal(name)
            self.write("go", "")
            if "HUP" in names:
                wait_for(lambda pool=pool: pool.titles() == ["Paused"] * 2)
            else:
                self.assertEqual(pool.wait_exit(), 0)
                (self.dir / "began").unlink(), (self.dir / "go").unlink()

    def test_quit_while_workers_import(self):
        self.write("slow.py", "import jobs; jobs.hold('import')")
        self.configure("q: 1", app="slow")
        pool = self.start()
        worker = self.wait_started("import")["pid"]
        pool.signal("USR1"), pool.signal("USR2"), pool.signal("QUIT")
        self.assertEqual(pool.wait_exit(), 0)
        self.assertTrue(gone(worker))

    def test_ctrl_c_and_winch_in_a_terminal(self):
        self.configure("q: 1\nworkers: {clock: {queues: [], command: sleep 600}}")
        pid, terminal = pty.fork()
        if pid == 0:
            os.chdir(self.dir)
            os.execve(BIN / "resque-pool", ["resque-pool"], self.environ)
        self.addCleanup(os.close, terminal)
        pool, job = Pool(pid, None), self.hold()
        pool.signal("WINCH")
        self.assertEqual(self.status()["state"], "running")
        self.assertEqual([os.getsid(worker) for worker in pool.workers], pool.workers)
        os.write(terminal, b"\x03")
        pool.wait_exit()
        self.release()
        wait_for(lambda: gone(job["worker"]))
        self.assertEqual((self.labels(), self.failures()), (["held"], []))

    def test_winch_as_a_daemon(self):
        self.configure("q: 2")
        pid = int(re.search(r"pid (\d+)", self.cli("--daemon").stdout)[1])
        pool = Pool(pid, self.dir / "log/resque-pool.stdout.log")
        old = pool.wait_idle(2)
        pool.signal("WINCH")
        wait_for(lambda: gone(*old) and title(pid).endswith("managing []"))
        self.assertEqual(self.status()["groups"][0]["workers"], [])
        pool.signal("HUP")
        pool.wait_idle(2)

    def test_term_child_means_graceful_wait(self):
        pool = self.run_pool(env={"TERM_CHILD": "1"})
        self.hold()
        pool.signal("TERM")
        wait_for(lambda: self.status()["groups"][0]["workers"][0]["state"] == "stopping")
        self.release()
        self.assertEqual((pool.wait_exit(), self.labels(), self.failures()), (0, ["held"], []))

    def test_single_process_group(self):
        pool = self.run_pool("q: 1", "--single-process-group")
        self.assertEqual(os.getpgid(pool.workers[0]), os.getpgid(pool.pid))
