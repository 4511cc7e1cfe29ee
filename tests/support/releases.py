"""Judged releases with a planted difference."""

import random
import time

from agentlens_otel.model import EvalResult, ToolCall


def release(store, name, count, one, at=None):
    """`one` gives a run's verdict, its fields and perhaps its topic. The name is a number."""
    dice = random.Random(name)
    with store.db.transaction():
        for _ in range(count):
            fields = one(dice)
            topic = fields.pop("topic", None)
            stored, _ = store.judge(release=name, at=(at or time.time() - 86400) + int(name) * 3600, **fields)
            if topic:
                store.keep(stored, EvalResult("topic", reason=topic, version="t1", category=topic))


def faulty_prices(store, at=None):
    """In release 2, get_price is often wrong, and get_weather begins to fail once and work when retried."""
    for name, wrong in (("1", 0.08), ("2", 0.55)):

        def one(dice, name=name, wrong=wrong):
            has_price = dice.random() < 0.3
            tools = [ToolCall("get_price", error=False)] * has_price
            tools += [ToolCall("search")] * (has_price or dice.random() < 0.4)
            if dice.random() < 0.4:
                tools += [ToolCall("get_weather", error=True)] * (name == "2") + [ToolCall("get_weather")]
            return {
                "passed": dice.random() > (wrong if has_price else 0.08),
                "input": f"{'Price' if has_price else 'Other'} in {name}",
                "tools": tools,
                "model": "large",
                "topic": dice.choice(["billing", "billing", "<b>late</b> delivery", "other"]),
            }

        release(store, name, 300, one, at)
