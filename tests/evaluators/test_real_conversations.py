import runpy
from collections import Counter

from tests.support.needs import PROJECT, shared


def test_the_default_checks_catch_failures_and_leave_good_conversations_alone():
    benchmark = runpy.run_path(str(PROJECT / "benchmarks" / "checks.py"))
    conversations = benchmark["read_conversations"](shared("conversations"))

    flagged = benchmark["count_flagged"](conversations, [])[benchmark["DEFAULTS"]]

    totals = Counter(each.failed for each in conversations)
    assert flagged[True] / totals[True] >= 0.11
    assert flagged[False] / totals[False] <= 0.02
