"""`kill -9` at random moments under load: what is lost (nothing), and what is repeated downstream."""

import argparse

from benchmarks.harness import scratch
from tests.support.crashes import crash_under_load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with scratch():
        outcome = crash_under_load(max(1, arguments.kills), arguments.seed)
    figures = outcome._asdict()
    damage = figures.pop("damage")
    for name, value in (figures | damage._asdict()).items():
        print(f"{name.replace('_', ' '):32}{value:8.0f}")
    raise SystemExit(int(any(damage)))


if __name__ == "__main__":
    main()
