"""Run a method and its control on an equal budget of CPU time, and score both on 200 unseen ordinary starts.

    python benchmarks/methods.py NAME --seed S
    python benchmarks/methods.py --list

The last line is {"method": rate, "control": rate}. Validation counts in the budget, and some runs stop early
at 99% in validation.
"""

import argparse
import importlib
import json
import tempfile
import time
from pathlib import Path

from learning_data import score

COMPARISONS = {
    each.__name__: each
    for path in sorted(Path(__file__).with_name("comparisons").glob("*.py"))
    for each in importlib.import_module(f"comparisons.{path.stem}").COMPARISONS
}
"""Each takes a scratch folder and a seed, and gives the method's and the control's runs, or their success rates."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", nargs="?", choices=COMPARISONS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--list", action="store_true", help="print the names")
    options = parser.parse_args()
    if options.list or not options.name:
        print(*COMPARISONS, sep="\n")
    else:
        print(COMPARISONS[options.name].__doc__)
        with tempfile.TemporaryDirectory() as folder:
            results = COMPARISONS[options.name](Path(folder), options.seed)
            method, control = (each if isinstance(each, float) else score(each, options.seed) for each in results)
        print(f"{time.process_time():.0f} CPU-seconds in all")
        print(json.dumps({"method": method, "control": control}))
