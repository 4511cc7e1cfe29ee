"""The time and peak memory of reading every result with `open_store`, as the store grows.

python -m benchmarks.reading [RESULTS] [POSTGRES_URL]
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from agentlens_otel.store.connect import connect
from benchmarks.report import fill

# A process of its own, whose peak is that of reading alone.
READ = """
import re, sys, time
from pathlib import Path
from agentlens_otel import open_store

started, mark = time.process_time(), 10_000
for count, _ in enumerate(open_store(sys.argv[1]).results(), 1):
    if count == mark:
        peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024
        print(f"{count:>9,} results  {time.process_time() - started:6.1f} CPU seconds  peak {peak:.0f} MB")
        mark *= 10
"""


def main(count: int, location: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        location = location or str(Path(folder, "store.db"))
        with closing(connect(location)) as db:
            fill(db, count, time.time())
        subprocess.run([sys.executable, "-c", READ, location], check=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000, next(iter(sys.argv[2:]), None))
