"""The differential fuzzer: python -m tests.fuzz --target cortex-m7 --count 500 --seed 0"""

import argparse
import gc
import sys

from tests.fuzz.builds import COMPILERS, LEVELS
from tests.fuzz.campaign import Campaign


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="host")
    parser.add_argument("--count", type=int, default=100, help="how many networks; a lone one is printed if it fails")
    parser.add_argument("--seed", type=int, default=0, help="of the first network")
    parser.add_argument("--compiler", choices=COMPILERS, help="by default, batches take them in turn")
    parser.add_argument("--level", choices=LEVELS, help="the C compiler's -O level; likewise")
    parser.add_argument("--kernels", action="store_true", help="list the kernels that ran")
    options = parser.parse_args()

    def report(seed, text):
        given = "".join(f" --{name} {value}" for name in ("compiler", "level") if (value := getattr(options, name)))
        print(f"FAILED: python -m tests.fuzz --target {options.target} --count 1 --seed {seed}{given}\n{text}")

    gc.set_threshold(100_000)  # as the command line does
    campaign = Campaign(options.target, report, options.compiler, options.level, describe=options.count == 1)
    campaign.run(range(options.seed, options.seed + options.count), print)
    for encoding, count in sorted(campaign.kernels.items()) if options.kernels else ():
        print(f"{count:6} {encoding}")
    return bool(campaign.failed)


if __name__ == "__main__":
    sys.exit(main())
