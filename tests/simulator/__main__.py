"""Run simulator seeds by hand: python -m tests.simulator --seeds 0:20000"""

import argparse
import sys
import time
import traceback
from collections import Counter

from tests.simulator.calls.story import CallStory
from tests.simulator.needs.crowding import CrowdingStory
from tests.simulator.story import Story, run_seed


def parse_seeds(text):
    first, _, end = text.partition(":")
    return range(int(first), int(end) if end else int(first) + 1)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator", description=__doc__)
    parser.add_argument("--seeds", type=parse_seeds, required=True, help="N, or A:B without B")
    parser.add_argument("--transcript", action="store_true", help="print all that happens")
    parser.add_argument("--calls", action="store_true", help="have clients make calls too")
    parser.add_argument("--crowding", action="store_true", help="endless work of all sizes")
    options = parser.parse_args()
    story = CrowdingStory if options.crowding else CallStory if options.calls else Story
    failures = steps = 0
    outcomes, calls = Counter(), Counter()
    for seed in options.seeds:
        try:
            world = run_seed(seed, print if options.transcript else None, story)
        except AssertionError as error:
            failures += 1
            if options.transcript:
                traceback.print_exception(error.__cause__, file=sys.stdout)
            print(error, flush=True)
        else:
            steps += world.clock.steps
            outcomes.update(state for state, _ in world.referee.outcomes.values())
            calls.update(call.state for call in world.calls.values())
    print(
        f"{len(options.seeds)} seeds, {failures} failed; {steps} steps in "
        f"{time.process_time():.1f} s of CPU; jobs: {dict(outcomes)}"
        + (f"; calls: {dict(calls)}" if calls else "")
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
