"""Every row of the signal table, mid-job."""

import contextlib
import os
import signal

from resque_pool.config import places
from resque_pool.protocol.control import Remote
from resque_pool.system import processes
from tests.support import descendants, gone, wait_for


class Signals:
    def busy_pool(self, *args, **kwargs):
        pool = self.run_pool("q: 2", *args, workers=2, **kwargs)
        self.workers = pool.workers
        if self.settings.get("jobs_per_fork"):  # so that the held job is not its child's first
            self.hold("warm a"), self.hold("warm b")
            self.release("warm a"), self.release("warm b")
            wait_for(lambda: self.counter() == 2)
            self.redis.delete("resque:stat:processed")
            (self.top / "ledger").unlink()
        self.job = self.hold()
        [self.idle] = set(self.workers) - {self.job["worker"]}
        return pool

    def test_a_stopped_worker_still_times_out(self):
        self.run_pool(job_timeout="1s")
        os.kill(self.hold()["worker"], signal.SIGSTOP)
        self.assertEqual(self.failures(1)[0]["exception"], "JobTimeout")

    def test_a_pause_outlasts_cont_and_no_order_is_lost(self):
        pool = self.run_pool()
        [worker] = pool.workers
        with contextlib.closing(Remote(str(places.runtime_path(str(self.dir)) / "control"))) as it:
            for last in ("resume", "pause"):
                os.kill(worker, signal.SIGSTOP)
                for order in [*["pause"] * 400, last]:
                    it.ask(order, group=None)
                os.kill(worker, signal.SIGCONT)
                if last == "resume":
                    self.run_one()
        wait_for(lambda: pool.titles() == ["Paused"])
        os.kill(worker, signal.SIGCONT)
        self.client.enqueue("q", "Note", "left")
        self.assertSucceeded(self.cli("stop"))
        self.assertEqual(self.labels(), ["one"])

    def assertJobFinishes(self):
        wait_for(lambda: gone(self.idle))
        self.client.enqueue("q", "Note", "left")
        self.assertFalse(gone(self.job["pid"]))
        self.release()
        wait_for(lambda: gone(*self.workers))
        self.assertEqual((self.labels(), self.counter(), self.failures()), (["held"], 1, []))
        self.assertEqual((self.redis.llen("resque:queue:q"), self.registered()), (1, []))

    def assertWaitsForJob(self, pool):
        wait_for(lambda: pool.workers == [self.job["worker"]])
        self.assertJobFinishes()
        self.assertEqual(pool.wait_exit(), 0)

    def test_quit(self):
        pool = self.busy_pool()
        for name in ("QUIT", "QUIT", "HUP", "CONT"):
            pool.signal(name)
        self.assertWaitsForJob(pool)

    def test_int(self):
        pool = self.busy_pool()
        pool.signal("INT")
        self.assertEqual(pool.wait_exit(), 0)
        self.assertJobFinishes()

    def test_kill(self):
        self.busy_pool().signal("KILL")
        self.assertJobFinishes()
        wait_for(lambda: [p.pid for p in descendants()] == [self.server.process.pid])

    def test_term(self):
        pool = self.busy_pool()
        pool.signal("TERM")
        self.assertEqual(pool.wait_exit(), 0)
        wait_for(lambda: gone(*self.workers, self.job["pid"]))
        [entry] = self.failures()
        self.assertEqual((entry["payload"]["args"], self.registered()), (["held"], []))
        self.assertIn("SIGINT", entry["error"])

    def test_term_hurries_a_quit_and_requeues(self):
        pool = self.busy_pool(on_interrupt="requeue")
        pool.signal("QUIT")
        wait_for(lambda: gone(self.idle))
        self.client.enqueue("q", "Note", "behind")
        pool.signal("TERM")
        wait_for(lambda: gone(pool.pid, *self.workers))
        queued = self.redis.lrange("resque:queue:q", 0, -1)
        self.assertEqual(queued[0], b'{"class":"Hold","args":["held"]}')
        self.assertEqual((len(queued), self.failures()), (2, []))

    def test_term_graceful(self):
        pool = self.busy_pool("--term-graceful")
        pool.signal("TERM")
        pool.wait_exit()
        self.assertJobFinishes()

    def test_term_and_cont_to_every_process(self):
        pool = self.busy_pool("--term-graceful-wait")
        for _ in range(5):
            for process in descendants():
                if process.pid != self.server.process.pid:
                    for signum in (signal.SIGTERM, signal.SIGCONT):
                        processes.send(process.pid, signum)
        self.assertWaitsForJob(pool)

    def test_stop_timeout(self):
        pool = self.busy_pool(stop_timeout="300ms")
        pool.signal("QUIT")
        pool.wait_exit()
        self.assertIn("stop_timeout", self.failures()[0]["error"])

    def test_stop_timeout_outlives_the_manager(self):
        pool = self.busy_pool(stop_timeout="300ms", on_interrupt="requeue")
        pool.signal("INT")
        wait_for(lambda: gone(*self.workers))
        self.assertEqual((self.redis.llen("resque:queue:q"), self.failures()), (1, []))

    def test_usr1_fails_the_job_and_keeps_the_worker(self):
        pool = self.busy_pool(on_interrupt="requeue")
        pool.signal("USR1")
        self.assertIn("SIGUSR1", self.failures(1)[0]["error"])
        self.assertEqual(pool.wait_idle(2), self.workers)
        self.client.enqueue_many("q", "Work", [["a", 0.1], ["b", 0.1]])
        wait_for(lambda: self.counter() == 3)
        self.assertEqual(len(self.failures()), 1)

    def test_usr2_and_cont(self):
        pool = self.busy_pool()
        pool.signal("USR2")
        wait_for(lambda: "Paused" in pool.titles())
        self.client.enqueue("q", "Note", "later")
        self.release()
        wait_for(lambda: pool.titles() == ["Paused"] * 2)
        os.kill(self.idle, signal.SIGKILL)
        wait_for(lambda: self.idle not in pool.workers and pool.titles() == ["Paused"] * 2)
        old = pool.workers
        pool.signal("HUP")
        wait_for(lambda: gone(*old) and pool.titles() == ["Paused"] * 2)
        self.assertEqual(self.labels(), ["held"])
        pool.signal("CONT")
        wait_for(lambda: self.labels() == ["held", "later"])

    def test_hup(self):
        pool = self.busy_pool()
        self.configure("q: 2\nr: 1", **self.settings)
        pool.signal("HUP")
        self.run_one(queue="r")
        wait_for(lambda: gone(self.idle))
        self.release()
        wait_for(lambda: gone(*self.workers))
        self.assertEqual(sorted(pool.wait_idle(3)), self.registered_pids())
        self.assertEqual((self.labels(), self.failures()), (["one", "held"], []))


class RunnerSignals:
    def test_a_job_that_goes_back_at_a_pause_is_not_run_too(self):
        self.extend(self.language.slow_fork)
        self.client.enqueue_many("q", "Note", [["a"], ["b"]])
        self.configure("q: 1")
        pool = self.start()
        self.wait_started("fork")
        self.assertSucceeded(self.cli("pause"))
        self.release("fork")
        wait_for(lambda: pool.titles() == ["Paused"] and self.redis.llen("resque:queue:q"))
        self.assertSucceeded(self.cli("resume"))
        wait_for(lambda: self.counter() == 2)
        self.assertEqual([label for label in self.labels() if label != "fork"], ["a", "b"])
