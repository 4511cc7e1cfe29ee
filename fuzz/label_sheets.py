"""Any sheet of labels is either refused with an InputError or calibrated."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris
import scipy.stats  # noqa: F401 - imported at first use, it would look like a hang

from fuzz.harness import Draw, fuzz, words_in

with atheris.instrument_imports(include=["agentlens_otel"]):
    from agentlens_otel.calibration.calibration_sheet import calibrate_sheet
    from agentlens_otel.errors import InputError

WORDS = [*'",;\t\r\n\0', "sep=;\n", "4,5", "1e999", "nan", "-1", "²", "9" * 5000, "human_2", "labeller"]
WORDS += words_in("sheets.py", "review/calibration_sheet.py", "review/verdicts.py")
KINDS = (
    (["id", "human", "judge"], ["pass", "fail"]),
    (["id", "human", "judge"], ["1", "2", "3", "4", "5"]),
    (["id", "human", "human_2", "judge"], ["1", "5", "10", ""]),
    (["id", "human", "judge_ab", "judge_ba"], ["a", "b", "tie"]),
)


def check(file: Path, data: bytes) -> None:
    draw = Draw(data, WORDS)
    header, labels = draw.one_of(KINDS)
    rows = [[str(draw.below(30)), *(draw.one_of(labels) for _ in header[1:])] for _ in range(draw.below(12))]
    table = [list(header), *rows]
    for _ in range(draw.below(4)):
        draw.one_of(table)[draw.below(len(header))] = str(draw.value(0))
    text = "\n".join(map(draw.one_of(",;\t").join, table))
    content = text.encode(draw.one_of(("utf-8", "utf-8-sig", "utf-16", "cp1252")), errors="replace")
    file.write_bytes(content[: len(content) - draw.below(2)])
    with suppress(InputError):
        calibrate_sheet(file)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        fuzz(partial(check, Path(folder, "labels.csv")))
