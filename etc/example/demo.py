"""`make demo`: run the example app on its embedded Redis, show what happens, and stop."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

POOL = str(Path(sys.executable).with_name("resque-pool"))


def run(*args: str) -> None:
    print(f"\n$ resque-pool {' '.join(args)}", flush=True)
    subprocess.run([POOL, *args], check=True)


def wait_for(condition) -> None:
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        said = subprocess.run([POOL, "status", "--json"], capture_output=True)
        if said.returncode == 0 and condition(json.loads(said.stdout)):
            return
        time.sleep(0.1)
    sys.exit("the demo timed out")


def workers(report, state: str) -> int:
    return sum(w["state"] == state for group in report["groups"] for w in group["workers"])


def show_tree(process: psutil.Process, indent: str = "") -> None:
    print(f"{process.pid:>8} {indent}{' '.join(process.cmdline()).strip()}")
    for child in process.children():
        show_tree(child, " " * len(indent) + " \\_ ")


def offer_dashboard() -> None:
    print("\n$ resque-pool web --listen 0 &", flush=True)
    with subprocess.Popen(
        [POOL, "web", "--listen", "0"], stdout=subprocess.PIPE, text=True
    ) as web:
        try:
            print(web.stdout.readline() + web.stdout.readline(), end="", flush=True)
            if sys.stdin.isatty():
                input("Open that link in a browser. Press Enter here to stop the demo. ")
            else:
                print("Run `make demo` in a terminal, and it waits here while you open that link.")
        finally:
            web.terminate()


def main() -> None:
    os.chdir(Path(__file__).parent)
    print("$ resque-pool &", flush=True)
    pool = subprocess.Popen([POOL])
    try:
        wait_for(lambda report: workers(report, "idle") == 3)
        run("enqueue", "mail", "SendMail", "customer@example.com", "Welcome")
        run("enqueue", "mail", "SendMail", "nobody", "Welcome")
        run("enqueue", "reports", "BuildReport", "March")
        wait_for(lambda report: workers(report, "working"))
        print("\nThe process tree:")
        show_tree(psutil.Process(pool.pid))
        wait_for(lambda report: workers(report, "idle") == 3)
        run("status")
        run("failed", "list")
        offer_dashboard()
        run("failed", "remove", "--all", "--yes")
        run("stop")
    finally:
        pool.terminate()
        pool.wait()


if __name__ == "__main__":
    main()
