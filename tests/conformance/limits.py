"""Pauses and limits on a queue."""

import os
import signal

from tests.support import wait_for


class Limits:
    def queue(self, name="q"):
        return next(queue for queue in self.status()["queues"] if queue["name"] == name)

    def test_running(self):
        pool = self.run_pool('"q,later": 4', workers=4, limits={"q": {"running": 2}})
        self.client.enqueue_many("q", "Hold", [[n] for n in range(5)])
        first = self.wait_started(0)
        self.wait_started(1)
        self.run_one(queue="later")
        self.assertEqual((self.queue()["held"], self.queue()["depth"]), ("running", 3))

        # Neither a place whose job has ended nor a dead worker's is kept.
        self.release(1)
        self.wait_started(2)
        os.kill(first["worker"], signal.SIGKILL)
        self.wait_started(3)
        wait_for(lambda: self.queue()["running"] == 2)
        for label in (2, 3, 4):
            self.release(label)
        wait_for(lambda: self.counter() == 6)
        self.assertEqual(self.queue()["running"], 0)
        pool.signal("QUIT")
        pool.wait_exit()
        left = ("declared", "limits", "holds", "places", "running:q")
        self.assertEqual(self.redis.exists(*(f"resque:pool:{key}" for key in left)), 0)

    def test_a_freed_place_wakes_another_worker(self):
        self.run_pool('"urgent,q": 1\nq: 1', workers=2, limits={"q": {"running": 1}})
        self.assertSucceeded(self.cli("pause", "q"))
        self.hold("first")
        self.assertSucceeded(self.cli("resume", "q"))
        self.client.enqueue("q", "Note", "second")
        self.client.enqueue_many("urgent", "Hold", [["urgent"]] * 9)
        self.assertEqual(self.queue()["held"], "running")
        self.release("first")
        wait_for(lambda: "second" in self.labels(), timeout=5)

    def test_rate(self):
        self.run_pool('"q,later": 2', workers=2, limits={"q": {"rate": "4/s"}})
        began = self.redis.time()
        self.client.enqueue_many("q", "Note", [[n] for n in range(10)])
        wait_for(lambda: len(self.labels()) == 10, timeout=8)
        times = sorted(event["time"] - began[0] - began[1] / 1e6 for event in self.events())
        self.assertEqual([time >= n // 4 for n, time in enumerate(times)], [True] * 10)

    def test_a_paused_queue(self):
        self.assertSucceeded(self.cli("pause", "--queue", "q"))
        self.client.enqueue_many("q", "Note", [["a"], ["b"]])
        self.run_pool('"q,later": 1')
        self.run_one(queue="later")
        self.assertEqual((self.queue()["held"], self.labels()), ("paused", ["one"]))
        self.assertSucceeded(self.cli("resume", "--queue", "q"))
        wait_for(lambda: sorted(self.labels()) == ["a", "b", "one"], timeout=5)
