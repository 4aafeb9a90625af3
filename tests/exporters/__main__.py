"""Random networks through the real exporters: python -m tests.exporters converter --count 100"""

import argparse
import sys

from tests.exporters.campaign import WRITERS, run_campaign


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("exporter", choices=WRITERS)
    parser.add_argument("--python", default=sys.executable, help="one that has the exporter installed")
    parser.add_argument("--target", default="host")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0, help="of the first network")
    parser.add_argument("--folder", help="keeps the files here, and uses those that it already has")
    options = parser.parse_args()

    def report(seed, text):
        print(f"FAILED: python -m tests.exporters {options.exporter} --count 1 --seed {seed}\n{text}", flush=True)

    seeds = range(options.seed, options.seed + options.count)
    outcomes = run_campaign(options.exporter, seeds, report, options.python, options.target, options.folder)
    print(f"{options.exporter}: {len(seeds)} networks;", ", ".join(f"{x} {n}" for x, n in sorted(outcomes.items())))
    return bool(outcomes["failed"])


if __name__ == "__main__":
    sys.exit(main())
