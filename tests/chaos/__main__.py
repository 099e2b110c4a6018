"""The command behind `make chaos`."""

import argparse
import sys
import time

from tests import chaos
from tests.chaos.run import Chaos
from tests.languages import LANGUAGES

parser = argparse.ArgumentParser(description=chaos.__doc__)
parser.add_argument("--jobs", type=int, default=5000)
parser.add_argument("--faults", type=int, default=50)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--language", choices=LANGUAGES, default="python")
args, began = parser.parse_args(), time.monotonic()
wrongs, figures = Chaos(args.seed, LANGUAGES[args.language]).run(args.jobs, args.faults)
print(f"{args.jobs:,} {args.language} jobs, {args.faults:,} faults, seed {args.seed}, ", end="")
print(f"{time.monotonic() - began:.0f} s")
for counts in (figures, wrongs):
    print(", ".join(f"{count:,} {what}" for what, count in counts.items()))
sys.exit(any(wrongs.values()))
