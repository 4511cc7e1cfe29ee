"""`cache export` and `cache import`, on both engines."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from agentlens_otel import JudgeCache, Run
from tests.support.offline import cli, cli_json

pytestmark = pytest.mark.sqlite_only


def fill(cache, count):
    for n in range(count):
        about = [Run("q", trace_id=f"{n:032x}", user_id=f"user {n}")]
        cache.put(f"key {n}", {"reply": f"Grüße {n}"}, evaluator="tone", model="m", about=about)


def test_verdicts_go_there_and_back_and_can_still_be_forgotten(store, location):
    source = JudgeCache("laptop.db")
    fill(source, 501)
    source.get("key 7")
    store.cache.put("key 3", {"reply": "Grüße x"}, evaluator="tone", model="m")

    assert cli_json("cache", "export", "out/a b?.db", "--db", "laptop.db") == {"exported": 501}
    assert [file.name for file in Path("out").iterdir()] == ["a b?.db"]
    assert cli_json("cache", "import", "out/a b?.db", "--db", location) == {
        "imported": 500,
        "already_there": 1,
    }
    assert cli_json("cache", "import", "out/a b?.db", "--db", location)["imported"] == 0
    assert cli_json("cache", "--db", location) == cli_json("cache", "--db", "laptop.db")
    assert store.cache.get("key 3") == {"reply": "Grüße x"}
    assert cli_json("forget", "--user", "user 3", "--db", location)["cached_verdicts"] == 1

    assert cli_json("cache", "export", "out/a b?.db", "--db", location) == {"exported": 500}
    assert (
        cli_json("forget", "--user", "user 9", "--db", location, "--cache", "out/a b?.db")["cached_verdicts"]
        == 2
    )
    assert cli_json("cache", "import", "out/a b?.db")["imported"] == 499
    assert JudgeCache(".agentlens/agentlens.db").get("key 500") == {"reply": "Grüße 500"}


def run_sql(sql):
    with closing(sqlite3.connect("file")) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "there is no file"),
        (lambda file: file.write_text("id,input\n" * 50), "not a database"),
        (lambda file: file.write_text(""), "no table `verdicts`"),
        (lambda file: file.write_bytes(file.read_bytes()[:9000]), "malformed"),
        (lambda file: run_sql("DROP TABLE verdict_subjects"), "no table `verdict_subjects`"),
        (lambda file: run_sql("UPDATE verdicts SET document = '[' WHERE key = 'key 2'"), "row 3"),
        (lambda file: run_sql("UPDATE verdicts SET created = 'today'"), "row 1"),
    ],
)
def test_a_wrong_file_is_refused_before_a_store_is_touched(spoil, message):
    fill(JudgeCache("laptop.db"), 3)
    cli("cache", "export", "file", "--db", "laptop.db")
    spoil(Path("file"))

    assert message in cli("cache", "import", "file", "--db", "new.db", exit_code=2).stderr
    assert not Path("new.db").exists()


@pytest.mark.parametrize(
    "target", ["laptop.db", "other.db", "notes.txt", ".", "notes.txt/x", "postgresql://x"]
)
def test_export_replaces_no_other_file(target):
    caches = JudgeCache("laptop.db"), JudgeCache("other.db")
    fill(caches[0], 1)
    Path("notes.txt").write_text("mine")

    cli("cache", "export", target, "--db", "laptop.db", exit_code=2)

    assert (len(JudgeCache("laptop.db")), len(JudgeCache("other.db"))) == (1, 0)
    assert Path("notes.txt").read_text() == "mine"


@pytest.mark.parametrize("arguments", [["export"], ["import"], ["stats", "a"], ["export", "a", "--all"]])
def test_a_file_goes_with_export_and_import_only(arguments):
    cli("cache", *arguments, exit_code=2)


def test_sqlite_utils_is_imported_on_first_use():
    program = (
        "import sys; from agentlens_otel import JudgeCache; cache = JudgeCache(); cache.get('a');"
        "print('sqlite_utils' in sys.modules); cache.stats(); print('sqlite_utils' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["False", "True"]
