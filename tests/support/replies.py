"""Well-formed judge replies."""

import json


def score(value, reasoning="Because."):
    return json.dumps({"reasoning": reasoning, "score": value})


def verdict(value, reasoning="Because."):
    return json.dumps({"reasoning": reasoning, "verdict": value})


def winner(value, reasoning="Because."):
    return json.dumps({"reasoning": reasoning, "winner": value})
