"""Run simulator seeds by hand: python -m tests.simulator --seeds 0:20000"""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulator.story import run_seed


def parse_seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", type=parse_seeds, required=True, help="N, or A:B without B")
    parser.add_argument("--transcript", action="store_true", help="print all that happens")
    options = parser.parse_args()
    failures = steps = 0
    outcomes = Counter()
    for seed in options.seeds:
        try:
            world = run_seed(seed, print if options.transcript else None)
        except AssertionError as error:
            failures += 1
            if options.transcript:
                traceback.print_exception(error.__cause__, file=sys.stdout)
            print(error, flush=True)
        else:
            steps += world.clock.steps
            outcomes.update(state for state, _ in world.referee.outcomes.values())
    print(
        f"{len(options.seeds)} seeds, {failures} failed; {steps} steps in "
        f"{time.process_time():.1f} s of CPU; jobs: {dict(outcomes)}"
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
