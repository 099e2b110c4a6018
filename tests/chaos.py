"""
Real processes and a real Redis under seeded faults, with every job accounted for by its id.

The seed fixes the jobs and the order of faults. Where each fault lands is up to the machine.
"""

import argparse
import collections
import contextlib
import itertools
import json
import random
import re
import signal
import sys
import time

import yaml

from resque_pool.config import places
from resque_pool.protocol.control import Remote
from resque_pool.store import dialect
from resque_pool.system import processes
from tests.languages import LANGUAGES, PHP, PYTHON
from tests.proxy import Proxy
from tests.support import (
    Workbench,
    children,
    descendants,
    kill_together,
    title,
    wait_for,
)

GROUPS = """
workers:
  fork_fail: {count: 2, queues: "capped,rated,fork_fail", preload: false}
  fork_requeue: {count: 2, on_interrupt: requeue, preload: true}
  reuse_fail: {count: 2, queues: "reuse_fail,capped", jobs_per_fork: 50, preload: true}
  reuse_requeue: {count: 2, jobs_per_fork: unlimited, on_interrupt: requeue, preload: false}
"""
CONCURRENT = """\
  slots_fail: {count: 1, queues: "capped,slots_fail", concurrency: 8}
  slots_requeue: {count: 1, concurrency: 4, jobs_per_fork: 200, on_interrupt: requeue}
"""
RUNNING, RATE = 2, 20
LIMITS = {"capped": {"running": RUNNING}, "rated": {"rate": f"{RATE}/s"}}
KINDS = {"plain": 80, "slow": 6, "spawns": 2, "fails": 4, "retries": 4, "delayed": 4}
FAULTS = {
    "kill_child": 14,
    "kill_job": 4,
    "kill_worker": 18,
    "kill_every_child": 2,
    "kill_every_worker": 2,
    "orphan_and_kill_workers": 2,
    "kill_preloader": 2,
    "kill_fetcher": 2,
    "kill_manager": 3,
    "kill_everything": 3,
    "cut_before": 15,
    "cut_after": 20,
    "restart_redis": 3,
    "flush_scripts": 3,
    "term": 3,
    "hup": 4,
    "usr1": 4,
    "retry_failed": 2,
    "spoil_keys": 3,
    "evict": 3,
    "suspend_worker": 3,
    "pause_and_resume": 1,
    "flood_control": 1,
    "pause_queue": 2,
}


class Chaos(Workbench):
    def __init__(self, seed, language=PYTHON):
        self.language = language
        self.groups = GROUPS + CONCURRENT * (language is PYTHON)
        groups = yaml.safe_load(self.groups)["workers"]
        self.queues, self.workers = (
            [*groups, *LIMITS],
            sum(each["count"] for each in groups.values()),
        )
        self.random = random.Random(seed)
        self.aim = random.Random(seed)  # apart, since it is used as often as there are targets
        self.jobs = []  # by id: (queue, kind)
        self.retried = collections.Counter()  # by an operator

    def run(self, jobs, faults):
        self.set_up()
        try:
            self.language.install(self.dir, "chaos_jobs")
            # Each write then reaches the file before its reply is sent, so KILL loses nothing.
            self.use_redis("--appendonly", "yes", "--appendfsync", "no")
            self.proxy = Proxy(self.server.port)
            self.configure(
                self.groups,
                app=self.language.app("chaos_jobs"),
                redis=self.proxy.url,
                scheduler=True,
                limits=LIMITS,
            )
            self.ledger = self.top / "ledger"
            self.ledger.touch()
            self.start_pool()
            # Every kind at least once, however short the run.
            names = [*FAULTS, *self.random.choices(list(FAULTS), FAULTS.values(), k=faults)]
            for number, name in enumerate(self.random.sample(names[:faults], faults), 1):
                self.add_jobs(max(jobs * number // faults - len(self.jobs), 1))
                getattr(self, name)()
            return self.account()
        finally:
            self.proxy.close()
            self.tear_down()

    def start_pool(self):
        self.pool = self.start()
        wait_for(lambda: self.pool.workers)

    def add_jobs(self, count):
        """Return when the workers are in the thick of them."""
        wait_for(lambda: self.backlog() <= 2 * count, timeout=120)
        batches = collections.defaultdict(list)
        for kind in self.random.choices(list(KINDS), KINDS.values(), k=count):
            shares = [1 if queue == "rated" else 5 for queue in self.queues]
            [queue], number = self.random.choices(self.queues, shares), len(self.jobs)
            kind = "fails" if kind == "retries" and self.language is not PYTHON else kind
            self.jobs.append((queue, kind))
            if kind == "delayed":
                self.client.enqueue_in(0, queue, "Once", *self.arguments(number, kind))
            else:
                name = "Twice" if kind == "retries" else "Once"
                name = "Async" * (queue.startswith("slots") and number % 3 > 0) + name
                batches[queue, name].append([number, kind])
        size = self.ledger.stat().st_size
        for (queue, name), calls in batches.items():
            if self.language is PHP:  # with ids, so that php-resque's keys are kept too
                self.redis.rpush(
                    f"resque:queue:{queue}", *(dialect.php_payload(name, c) for c in calls)
                )
            else:
                self.client.enqueue_many(queue, name, calls)
        wait_for(lambda: self.ledger.stat().st_size > size or not self.backlog(), timeout=120)

    def arguments(self, *given):
        return dialect.php_arguments(given) if self.language is PHP else given

    def number(self, entry):
        first = entry["payload"]["args"][0]
        return first[0] if self.language is PHP else first

    def backlog(self):
        return sum(self.redis.llen(f"resque:queue:{queue}") for queue in self.queues)

    def kill_one(self, pids):
        if pids:
            processes.send(self.aim.choice(pids), signal.SIGKILL)

    def kill_child(self):
        self.kill_one([child for worker in self.pool.workers for child in children(worker)])

    def kill_job(self):
        """Other kills may all land between jobs. This one waits for a job of its own to start."""
        queue, number = (
            self.random.choice([q for q in self.queues if "_fail" in q]),
            len(self.jobs),
        )
        self.jobs.append((queue, "hangs"))
        self.client.enqueue(queue, "Once", *self.arguments(number, "hangs"))

        def pid():
            found = re.search(rf"start {number} (\d+) ", self.ledger.read_text())
            return found and int(found[1])

        def failed():  # by an earlier fault, before it could start
            return number in map(self.number, self.failures())

        wait_for(lambda: pid() or failed(), timeout=120)
        self.kill_one([each.pid for each in descendants() if each.pid == pid()])

    def kill_worker(self):
        self.kill_one([pid for pid in self.pool.workers if "Forked" in title(pid)])

    def kill_every_child(self):
        kill_together([child for worker in self.pool.workers for child in children(worker)])

    def kill_every_worker(self):
        kill_together(self.pool.workers)

    def orphan_and_kill_workers(self):
        """This process adopts them and reaps none, so they stay as zombies."""
        workers = self.pool.workers
        self.pool.signal("TERM")
        self.pool.wait_exit()
        for pid in workers[::2]:
            processes.send(pid, signal.SIGKILL)
        self.start_pool()

    def kill_preloader(self):
        self.kill_one([p.pid for p in descendants() if "pool-preloader" in title(p.pid)])

    def kill_fetcher(self):
        self.kill_one([p.pid for p in descendants() if "pool-fetcher" in title(p.pid)])

    def kill_manager(self):
        workers = self.pool.workers
        self.pool.signal("KILL")
        self.kill_one(workers)
        self.pool.wait_exit()
        self.start_pool()

    def kill_everything(self):
        """But for what jobs have started, which the next pool has to find."""
        kill_together([p.pid for p in descendants() if "resque" in title(p.pid)])
        self.start_pool()

    def cut_before(self):
        self.proxy.cut("before")

    def cut_after(self):
        self.proxy.cut("after")

    def restart_redis(self):
        self.server.kill()
        self.server.start()

    def flush_scripts(self):
        self.redis.script_flush()

    def term(self):
        self.pool.signal("TERM")
        self.pool.wait_exit()
        self.start_pool()

    def hup(self):
        self.pool.signal("HUP")

    def usr1(self):
        self.pool.signal("USR1")

    def retry_failed(self):
        """An operator retries the oldest job that was cut off, while workers append."""
        listing = self.cli(
            "failed", "list", "--json", "--redis", self.server.url, "--namespace", "resque"
        )
        for entry in [e for e in json.loads(listing.stdout) if self.may_retry(e)][:1]:
            self.cli("failed", "retry", entry["id"], "--redis", self.server.url).check_returncode()
            self.retried[self.number(entry)] += 1

    def may_retry(self, entry):
        return "DirtyExit" in entry["exception"] and self.jobs[self.number(entry)][1] != "hangs"

    def spoil_keys(self):
        """Bookkeeping keys have the wrong type while a job is cut off and others end."""
        keys = ["resque:queues", "resque:pool:kept", *self.redis.keys("resque:pool:idle:*")]
        self.redis.mset(dict.fromkeys(keys, "x"))
        before = self.counter()
        self.kill_child()
        wait_for(lambda: self.counter() > before + self.workers or not self.backlog(), timeout=120)
        self.redis.delete(*keys)

    def evict(self):
        """As a full Redis with a volatile policy may."""
        script = "for _, key in ipairs(redis.call('KEYS', '*')) do "
        self.redis.eval(
            script + "if redis.call('TTL', key) > 0 then redis.call('DEL', key) end end", 0
        )

    def suspend_worker(self):
        for pid in self.pool.workers[:1]:
            processes.send(pid, signal.SIGSTOP)
            self.kill_child()
            processes.send(pid, signal.SIGCONT)

    def pause_and_resume(self):
        with self.control() as remote:
            for order in [*["pause"] * 400, "resume"]:
                remote.ask(order, group=None)

    def pause_queue(self):
        for command in ("pause", "resume"):
            where = ("--redis", self.server.url, "--namespace", "resque")
            self.cli(command, "--queue", "capped", *where).check_returncode()
            self.kill_child()

    def flood_control(self):
        with self.control() as remote, contextlib.suppress(ConnectionError):
            remote.socket.sendall(b'{"do": "status"}\n' * 5000)

    def control(self):
        wait_for(lambda: self.cli("status").stdout.startswith(f"pool {self.pool.pid} "))
        return contextlib.closing(Remote(str(places.runtime_path(str(self.dir)) / "control")))

    def at_rest(self):
        keys = [
            "resque:pool:delayed_queue_schedule",
            *(f"resque:queue:{queue}" for queue in self.queues),
        ]
        keys += [f"resque:worker:{worker_id}" for worker_id in self.registered()]
        return not self.redis.exists(*keys)

    def past_running(self, ledger):
        """A killed job's end is unknown, so only those that ended are counted."""
        lines = [
            (what, (n, pid)) for what, n, pid, _ in ledger if self.jobs[int(n)][0] == "capped"
        ]
        ended = {run for what, run in lines if what == "end"}
        steps = ({"start": 1, "end": -1}.get(what, 0) for what, run in lines if run in ended)
        return sum(running > RUNNING for running in itertools.accumulate(steps))

    def past_rate(self, ledger):
        """Each of two pools' workers may be slow to start a job that it has taken."""
        times = sorted(
            float(at)
            for what, n, _, at in ledger
            if (what, self.jobs[int(n)][0]) == ("start", "rated")
        )
        return sum(b - a < 1 for a, b in zip(times, times[RATE + 4 :], strict=False))

    def account(self):
        wait_for(self.at_rest, timeout=120)
        # An audit may be needed to clear what the last faults left.
        with contextlib.suppress(AssertionError):
            wait_for(
                lambda: sorted(self.pool.wait_idle(self.workers)) == self.registered_pids(), 40
            )
        ghosts = len(set(self.registered_pids()) - set(self.pool.workers))
        wait_for(self.at_rest, timeout=120)
        places = self.redis.hlen("resque:pool:places") + self.redis.scard(
            "resque:pool:running:capped"
        )
        self.pool.signal("QUIT")
        self.pool.wait_exit()
        with contextlib.suppress(AssertionError):
            wait_for(lambda: len(descendants()) == 1)

        starts, ended, running, overlaps = collections.Counter(), set(), {}, 0
        hooks = collections.Counter()
        ledger = [line.split() for line in self.ledger.read_text().splitlines()]
        for what, number, pid, _ in ledger:
            if what == "start":
                starts[int(number)] += 1
                running[number] = pid
            elif what == "hook":
                hooks[int(number)] += 1
            else:
                ended.add(int(number))
                overlaps += running[number] != pid
        failed = collections.Counter(map(self.number, self.failures()))

        lost = twice = 0
        for number, (queue, kind) in enumerate(self.jobs):
            succeeded = number in ended and kind not in ("fails", "retries")
            allowed = (1 + (kind == "retries")) * (4 if "requeue" in queue else 1)
            is_lost = not (succeeded or failed[number])
            doubled = starts[number] > allowed * (1 + self.retried[number])
            lost, twice = lost + is_lost, twice + doubled
            if is_lost or doubled:
                print(f"job {number}, {kind}, on {queue}: {starts[number]} starts")
        return {
            "lost": lost,
            "started twice unasked": twice,
            "run beside its own second try": overlaps,
            "on the failed list twice": sum(count > 1 for count in failed.values()),
            "told to the app twice": sum(n > 1 + self.retried[job] for job, n in hooks.items()),
            "pid keys left": len(self.redis.keys("resque:job:*:pid")),
            "past a limit": self.past_running(ledger) + self.past_rate(ledger),
            "places leaked": places,
            "miscounted": abs(self.counter() - len(self.jobs) - self.retried.total()),
            "ghost workers": ghosts + len(self.registered()),
            "stray processes": len(descendants()) - 1,
        }, {
            "cut off and failed": sum(
                e["exception"] != self.language.error for e in self.failures()
            ),
            "run again": sum(
                starts[n] > 1 + (job[1] == "retries") for n, job in enumerate(self.jobs)
            ),
            "connections cut": self.proxy.cuts,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--language", choices=LANGUAGES, default="python")
    args, began = parser.parse_args(), time.monotonic()
    faults, harm = Chaos(args.seed, LANGUAGES[args.language]).run(args.jobs, args.faults)
    print(
        f"{args.jobs:,} {args.language} jobs, {args.faults:,} faults, seed {args.seed}, ", end=""
    )
    print(f"{time.monotonic() - began:.0f} s")
    for counts in (harm, faults):
        print(", ".join(f"{count:,} {what}" for what, count in counts.items()))
    sys.exit(any(faults.values()))


if __name__ == "__main__":
    main()
