"""A reused Ruby child is Resque's worker that doesn't fork."""

import os
import signal

from tests.support import descendants, gone, slow, title, wait_for
from tests.test_ruby import RubyCase


class ReusedChildTests(RubyCase):
    settings = {"jobs_per_fork": 2}

    def run_jobs(self, *codes):
        count = self.counter() + len(codes)
        self.client.enqueue_many("q", "Run", [[code] for code in codes])
        wait_for(lambda: self.counter() == count)

    def test_each_child_has_a_workers_whole_life(self):
        self.extend("""
            SEEN = []
            Resque::Pool.after_prefork { $thread = Thread.new { sleep } }
            Resque.before_first_fork { SEEN << ENV["FORK_PER_JOB"] }
            Resque.after_fork { SEEN << :after_fork }
            Resque.worker_exit { SEEN << :worker_exit }
            at_exit { note("at_exit", SEEN) }
        """)
        pool = self.run_pool()
        self.run_jobs(*["SEEN << $thread.alive?"] * 3)
        self.assertSucceeded(self.cli("stop"))
        lives = [["false", True, True, "worker_exit"], ["false", True, "worker_exit"]]
        self.assertEqual(self.labels("at_exit"), lives)
        self.assertRegex(pool.log, r"doesn't run the after_fork hook at .*jobs.rb:\d+")

    def test_a_check_of_classes_runs_no_exit_code(self):
        self.extend("at_exit { note('at_exit', 1) }")
        for name in ("Note", "Work"):
            self.client.enqueue("q", name, "a")
        self.configure("q: 1", **self.settings)
        self.assertSucceeded(self.cli("check", "--connect"))
        self.assertEqual(self.events(), [])

    def test_the_app_itself_asks_for_it(self):
        self.extend("ENV['FORK_PER_JOB'] = 'false'")
        self.run_pool(jobs_per_fork=None)
        self.assertEqual(self.run_one("a")["pid"], self.run_one("b")["pid"])

    def test_a_job_sees_that_its_worker_is_to_stop(self):
        self.extend("Resque::Pool.after_prefork { |worker| $worker = worker }")
        pool = self.run_pool()
        self.client.enqueue("q", "Run", "note('start', 'a'); sleep 0.01 until $worker.shutdown?")
        self.wait_started("a")
        pool.signal("QUIT")
        self.assertEqual((pool.wait_exit(), self.counter(), self.failures()), (0, 1, []))

    def test_its_signals_keep_their_meaning_once_its_worker_is_dead(self):
        self.extend("Resque::Pool.after_prefork { |worker| $worker = worker }")
        self.run_pool()
        waits = "note('start', 'a'); sleep 0.01 until $worker.shutdown?; note('done', 'a')"
        self.client.enqueue("q", "Run", waits)
        job = self.wait_started("a")
        [fetcher] = (each.pid for each in descendants() if "pool-fetcher" in title(each.pid))
        for pid in (self.pools[0].pid, fetcher):  # which would kill the orphan
            os.kill(pid, signal.SIGSTOP)
        os.kill(job["worker"], signal.SIGKILL)
        wait_for(lambda: gone(job["worker"]))
        os.kill(job["pid"], signal.SIGQUIT)
        self.assertEqual(wait_for(self.labels), ["a"])

    def test_each_job_starts_in_the_groups_directory(self):
        self.run_pool()
        leaves = "Dir.mkdir('x'); Dir.chdir('x'); Dir.rmdir('../x')"
        self.run_jobs(leaves, "note('done', Dir.pwd)")
        self.assertEqual(self.labels(), [str(self.dir)])

    def test_a_hook_that_fails_fails_the_reload_and_no_job(self):
        self.extend("Resque::Pool.after_prefork { raise 'no database' if File.exist?('down') }")
        pool = self.run_pool()
        self.write("down", "")
        self.assertRefused(self.cli("reload"), "no database")
        self.client.enqueue_many("q", "Note", [["a"], ["b"], ["c"]])
        pool.wait_log("no database", 3)
        (self.dir / "down").unlink()
        wait_for(lambda: self.counter() == 3)
        self.assertEqual((self.labels(), self.failures()), (["a", "b", "c"], []))

    def test_a_pause_during_a_job_that_is_then_killed(self):
        """A hook's message that is left unread must not make the job look unstarted."""
        self.extend("Resque.before_pause { note('hook', 1) }")
        self.run_pool()
        job = self.hold()
        self.assertSucceeded(self.cli("pause"))
        os.kill(job["pid"], signal.SIGKILL)
        self.failures(1)
        wait_for(lambda: title(job["worker"]).endswith("Paused"))
        self.assertEqual(self.redis.llen("resque:queue:q"), 0)

    @slow
    def test_a_connection_that_only_after_fork_would_replace(self):
        self.extend(f"""
            connect = proc {{ $db = TCPSocket.new("127.0.0.1", {self.server.port}) }}
            connect.call
            Resque.after_fork(&connect)
        """)
        self.configure("q: 1", **self.settings)
        words = ("after_fork hook at", f"127.0.0.1:{self.server.port}", "after_prefork")
        self.assertRefused(self.cli("check", "--connect"), *words)
        self.assertSucceeded(self.cli("check", "--connect", "--jobs-per-fork", "1"))
        self.extend("Resque::Pool.after_prefork(&connect)")
        self.assertSucceeded(self.cli("check", "--connect"))
