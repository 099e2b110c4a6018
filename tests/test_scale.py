"""Many jobs and workers at once, and the limits of the system."""

import os
import signal
import sys

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from resque_pool.system.clock import Semaphore
from tests.languages import PHP, RUBY
from tests.support import PoolCase, descendants, gone, slow, title, wait_for

# It adopts orphans and never reaps them, as the first process of some containers.
UNREAPING = [
    *(sys.executable, "-c"),
    "import ctypes, os, sys, time; ctypes.CDLL(None).prctl(36, 1)\n"
    "os.fork() or os.execv(sys.argv[1], sys.argv[1:]); time.sleep(600)",
]


class SemaphoreTests(SynchronousTestCase):
    def test_many_waiters_that_have_nothing_to_wait_for(self):
        clock, ran = Clock(), []
        semaphore = Semaphore(clock)
        semaphore.acquire()
        for number in range(2000):
            semaphore.run(ran.append, number)
        semaphore.release()
        clock.advance(0)
        self.assertEqual((ran, semaphore.tokens), ([*range(2000)], 1))


class ConcurrencyTests(PoolCase):
    def test_results_that_redis_has_not_heard_outlive_the_child(self):
        self.client.enqueue_many("q", "AsyncHold", [["held"]] * 200)
        self.configure("q: 1", concurrency=200, on_interrupt="requeue")
        pool = self.start()
        child = self.wait_started("held", 200)["pid"]
        self.redis.execute_command("CLIENT", "PAUSE", 60_000, "WRITE")
        self.release()
        wait_for(lambda: len(self.labels()) == 200)
        pool.wait_log("timed out")
        os.kill(child, signal.SIGKILL)
        self.redis.execute_command("CLIENT", "UNPAUSE")
        wait_for(lambda: self.counter() == 200)
        self.assertEqual((len(self.labels("start")), self.failures()), (200, []))
        self.assertEqual(self.status()["groups"][0]["restarts"], 0)

    @slow
    def test_a_reload_hands_over_each_slot_as_it_comes_free(self):
        pool = self.run_pool(concurrency=3)
        [old] = pool.workers
        self.hold("long"), self.hold("short")
        self.assertSucceeded(self.cli("reload"))
        self.client.enqueue_many("q", "Hold", [[label] for label in "abc"])
        for freed, label, left in ((None, "a", 2), ("short", "b", 1), ("long", "c", 0)):
            freed and self.release(freed)
            self.assertNotEqual(self.wait_started(label)["worker"], old)
            self.assertEqual(self.status()["groups"][0]["depths"], {"q": left})


@slow
class MassTests(PoolCase):
    language = PHP

    def test_term_under_a_parent_that_reaps_nothing(self):
        self.client.enqueue_many("q", "Work", [["long", 600]] * 150)
        self.configure("q: 150")
        self.start(prefix=UNREAPING)
        wait_for(lambda: len(self.labels("start")) == 150, timeout=60)
        os.kill(self.status()["pid"], signal.SIGTERM)
        wait_for(lambda: not [p for p in descendants() if title(p.pid).startswith("resque")], 60)
        counts = len(self.failures()), len(self.labels("failure hook")), self.registered()
        self.assertEqual(counts, (150, 150, []))

    def test_workers_that_are_all_killed(self):
        self.client.enqueue_many("q", "Work", [["long", 600]] * 100)
        self.configure("q: 100")
        self.start()
        wait_for(lambda: len(self.labels("start")) == 100, timeout=60)
        for pid in self.registered_pids():
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: self.counter() == 100, timeout=60)
        self.assertEqual((len(self.failures()), len(self.labels("failure hook"))), (100, 100))

    def test_timeouts_that_come_together(self):
        self.configure("q: 300", job_timeout=3)
        self.start()
        wait_for(lambda: len(self.registered()) == 300, timeout=60)
        self.client.enqueue_many("q", "Work", [["long", 8]] * 300)
        wait_for(lambda: self.counter() == 300, timeout=60)
        self.assertEqual({entry["exception"] for entry in self.failures()}, {"JobTimeout"})
        self.assertEqual((self.labels(), len(self.labels("failure hook"))), ([], 300))


@slow
class LimitTests(PoolCase):
    language = RUBY

    def fill(self, workers):
        self.client.enqueue_many("q", "Work", [["long", 600]] * workers)
        self.configure(f"q: {workers}")
        return self.start(prefix=["prlimit", "--nofile=256:256"])

    def test_workers_that_fit_the_limit_on_files(self):
        self.fill(55)
        wait_for(lambda: len(self.labels("start")) == 55, timeout=60)
        self.assertSucceeded(self.cli("status"))
        self.assertEqual((len(self.registered()), self.failures()), (55, []))

    def test_those_that_do_not_are_refused(self):
        self.fill(80)
        wait_for(lambda: len(self.labels("start")) >= 55, timeout=60)
        wait_for(lambda: "ulimit -n" in "".join(self.status()["problems"]), timeout=60)
        self.assertEqual((self.cli("status").returncode, self.failures()), (1, []))
        self.assertFalse(any(gone(event["pid"]) for event in self.events()))
