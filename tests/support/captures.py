"""Comparing runs with the truth that is kept beside each capture in ../shared/traces."""

import json

from tests.support.needs import shared, shared_names

CAPTURES = [*shared_names("traces", "*--*"), *shared_names("traces", "public-*")]


def folder(capture):
    return shared(f"traces/{capture}")


def _checked(actual, expected):
    """`actual` where `expected` has a value: null means not checked."""
    return {key: None if value is None else actual[key] for key, value in expected.items()}


def assert_expected_runs(capture, runs):
    expected = json.loads((folder(capture) / "expected.json").read_text())
    listed = {each["trace_id"] for each in expected["traces"]}
    assert all(run["trace_id"] in listed or run["trace_id"] in expected["notes"] for run in runs)
    for wanted in expected["traces"]:
        (run,) = [run for run in runs if run["trace_id"] == wanted["trace_id"]]
        assert wanted.pop("content", True) == bool(run["input"] or run["output"])
        if wanted["tools"] is not None:
            run["tools"] = [_checked(*pair) for pair in zip(run["tools"], wanted["tools"], strict=True)]
        assert _checked(run, wanted) == wanted
