"""Searches for a sequence of steps on which the ledger and the model disagree. `make search` runs this."""

import argparse
import logging
import os
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from ..support.processes import RedisServer
from .steps import Machine

SEQUENCES, STEPS = 25, 40
# Hypothesis also draws numbers that it finds in the loaded source, so a seed's steps would depend on what is imported.
_DRAW_FROM_SOURCE = "hypothesis.internal.conjecture.providers.HypothesisProvider._maybe_draw_constant"


def search(redis, number, *, shrink=False):
    """Tries the sequences of one seed. Returns the changes of status that they made."""
    edges = set()
    how = settings(
        max_examples=SEQUENCES,
        stateful_step_count=STEPS,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with patch(_DRAW_FROM_SOURCE, lambda *_, **__: None, create=True):
        run_state_machine_as_test(seed(number)(lambda: Machine(redis, edges)), settings=how)
    return edges


def fresh_seeds(minutes):
    deadline = time.monotonic() + 60 * minutes
    while time.monotonic() < deadline:
        yield int.from_bytes(os.urandom(4))


def main():
    parser = argparse.ArgumentParser(prog="make search", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="for how long to begin fresh seeds (default: 10)")
    parser.add_argument("--seed", type=int, help="try this seed alone")
    parser.add_argument("--shrink", action="store_true", help="cut a failure down to its fewest steps, which is slow")
    options, tried = parser.parse_args(), 0
    logging.disable()  # the attempts that middleware breaks would fill the screen
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(Path(folder))
        try:
            for number in fresh_seeds(options.minutes) if options.seed is None else [options.seed]:
                print(f"seed {number}", flush=True)
                with server.client() as redis:
                    search(redis, number, shrink=options.shrink)
                tried += 1
        except Exception:
            print(re.sub(r"state\.agrees_\w+\(\)\n", "", traceback.format_exc()))  # those follow every step
            sys.exit(f'Seed {number} failed. To run it again: make search ARGS="--seed {number} --shrink"')
        finally:
            server.kill()
    print(f"No difference in {tried * SEQUENCES} sequences of up to {STEPS} steps, from {tried} seeds.")


if __name__ == "__main__":
    main()
