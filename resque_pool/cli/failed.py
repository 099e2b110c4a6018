"""`resque-pool failed`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import sys
from collections import deque
from collections.abc import Callable, Iterator

from resque_pool.cli import remote, terminal
from resque_pool.errors import PoolError
from resque_pool.store import failed as entries
from resque_pool.store import payload
from resque_pool.store.failed import Entry
from resque_pool.store.store import Store
from resque_pool.system import words

_LISTED = 50  # without --all
_TABLE_ROWS = 10_000  # that are aligned with each other
_HEADER = ("ID", "FAILED AT", "QUEUE", "CLASS", "ERROR")


def failed_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["list", "show", "retry", "remove"], nargs="?", default="list")
    add("ids", metavar="ID", nargs="*", help="as `list` shows them")
    add("--class", dest="job_class", metavar="NAME", help="only jobs of this class")
    add("--queue", metavar="NAME", help="only jobs from this queue")
    add("--exception", metavar="NAME", help="only this exception")
    add(
        "--all",
        action="store_true",
        help=f"every entry; `list` shows the last {_LISTED} without",
    )
    add("--json", action="store_true")
    add("-y", "--yes", action="store_true", help="remove many without asking")


def failed(args: argparse.Namespace) -> None:
    query = entries.Query(args.ids, args.job_class, args.queue, args.exception)
    chosen = args.all or any(query)
    if args.action != "list" and not chosen:
        raise PoolError(f"say which entries to {args.action}: ids, a filter, or --all")
    store = Store(remote.locate(args, args.queue).target)
    if args.action in ("retry", "remove"):
        _take(store, entries.select_all(store, query), args)
        return
    found = entries.select(store, query)
    if args.json:
        sys.stdout.write("[")
        for number, entry in enumerate(found):
            sys.stdout.write(", " * bool(number) + json.dumps({**entry.fields(), "id": entry.id}))
        print("]")
    elif not (first := next(found, None)):
        print("no failed job matches" if chosen and not args.all else "no failed jobs")
    elif args.action == "show":
        print(_in_full(first))
        for entry in found:
            print(f"\n{_in_full(entry)}")
    elif args.all:
        rows = itertools.chain([_HEADER, _row(first)], map(_row, found))
        while page := list(itertools.islice(rows, _TABLE_ROWS)):
            print(terminal.table(page))
    else:
        last = deque(enumerate(itertools.chain([first], found), 1), _LISTED)
        print(terminal.table([_HEADER, *(_row(entry) for _, entry in last)]))
        if (total := last[-1][0]) > len(last):
            print(f"These are the last {len(last)} of {total:,}. Use --all for the rest.")


def _row(entry: Entry) -> tuple[str, ...]:
    fields = entry.fields()
    error = f"{fields.get('exception')}: {fields.get('error')}"
    error = f"(retried) {error}" if fields.get("retried_at") else error
    cells = (
        fields.get("failed_at", ""),
        fields.get("queue", ""),
        [*payload.classes(fields.get("payload")), "?"][0],
    )
    return entry.id, *(str(cell)[:40] for cell in cells), error[:100]


def _in_full(entry: Entry) -> str:
    fields = {"id": entry.id, **entry.fields()}
    backtrace = fields.pop("backtrace", None) or []
    fields["payload"] = json.dumps(fields.get("payload"), ensure_ascii=False)
    lines = backtrace if isinstance(backtrace, list) else [backtrace]
    parts = [terminal.table(fields.items()), terminal.table([[line] for line in lines], "  ")]
    return "\n".join(filter(None, parts))


def _take(store: Store, found: list[Entry], args: argparse.Namespace) -> None:
    retry = args.action == "retry"
    skipped = {"already retried": 0, "without a queue or payload": 0}
    chosen = []
    for entry in found:
        if (
            retry
            and not args.ids
            and b"retried_at" in entry.raw
            and entry.fields().get("retried_at")
        ):
            skipped["already retried"] += 1
        elif retry and not entry.job():
            skipped["without a queue or payload"] += 1
        else:
            chosen.append(entry)
    if not retry and len(chosen) > 1 and not args.yes:
        _confirm(f"Remove {len(chosen):,} failed jobs for good? [y/N] ")
    with _progress(args.action, len(chosen)) as advance:
        taken = entries.take(store, chosen, retry=retry, progress=advance)

    skipped["taken by someone else"] = len(chosen) - taken
    verb = "retried" if retry else "removed"
    if args.json:
        print(json.dumps({verb: taken, "skipped": sum(skipped.values())}))
    else:
        notes = "".join(f"; skipped {count:,} {why}" for why, count in skipped.items() if count)
        print(f"{verb} {words.plural(taken, 'job')}{notes}")


def _confirm(question: str) -> None:
    print(question, end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise PoolError("nothing was removed. Use --yes to skip the question.")


@contextlib.contextmanager
def _progress(action: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(action, total=total)
        yield lambda done: bar.advance(task, done)
