import re
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from agentlens_otel.config import SUGGESTED_MODEL
from agentlens_otel.evaluators.llm import catalog
from agentlens_otel.evaluators.llm.catalog import ModelFacts

ROOT = Path(__file__).parents[2]


def noon(day):
    return datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp()


@pytest.fixture
def listed(monkeypatch):
    """A list of our own, because litellm's changes with each release."""
    catalog._providers()
    last_day = date(2027, 1, 14)
    models = {
        "old": ModelFacts("openai", shutdown=last_day, successor="new"),
        "older": ModelFacts("openai", shutdown=last_day, successor="old"),
        "new": ModelFacts("openai"),
        "azure/old": ModelFacts("azure", shutdown=last_day, successor="azure/new"),
    }
    monkeypatch.setattr(catalog, "_listed", lambda: models)


@pytest.mark.parametrize(
    ("model", "today", "words"),
    [
        ("openai/old", "2026-10-15", None),
        ("openai/old", "2026-10-16", "will be shut down on 2027-01-14.*such as openai/new"),
        ("openai:old", "2027-01-15", "was shut down on 2027-01-14"),
        ("old", "2027-01-14", "will be.*such as openai/new"),
        ("azure/old", "2027-01-01", "such as azure/new"),
        ("openai/older", "2027-01-01", f"such as {SUGGESTED_MODEL}"),
        ("openai/new", "2030-01-01", None),
        ("ollama_chat/old", "2030-01-01", None),
        ("unlisted", "2030-01-01", None),
    ],
)
def test_the_warning_of_a_shutdown(listed, model, today, words):
    warning = catalog.shutdown_warning(model, noon(today))

    assert re.search(words, warning) if words else warning is None


def test_shutdown_dates_come_from_litellms_list():
    dated = {name: each.shutdown for name, each in catalog._listed().items() if each.shutdown}

    assert dated
    for name, day in dated.items():
        assert f"was shut down on {day}" in catalog.shutdown_warning(name, noon("2100-01-01"))


def test_the_suggested_model_has_no_shutdown_date():
    if catalog.facts(SUGGESTED_MODEL).price is None:
        pytest.skip("this litellm does not list the suggested model")
    assert catalog.facts(SUGGESTED_MODEL).shutdown is None


def test_what_users_read_names_no_openai_model_but_the_suggested_one():
    files = [ROOT / "README.md"]
    for folder in ("docs", "examples", "collector"):
        files += [
            file for file in (ROOT / folder).rglob("*") if file.suffix in (".md", ".py", ".yaml", ".yml")
        ]
    # The page on upgrading has to name the model that people are leaving.
    named = {
        (str(file.relative_to(ROOT)), name)
        for file in files
        if file.name != "upgrading.md"
        for name in re.findall(
            r"(?<![\w-])(?:gpt-\d|(?<=openai[/:])o\d)[\w.-]*(?<!\.)", file.read_text("utf-8")
        )
    }

    suggested = SUGGESTED_MODEL.removeprefix("openai/")
    assert ("README.md", suggested) in named
    assert {(file, name) for file, name in named if name != suggested} == set()


def test_messages_take_the_suggested_model_from_one_place():
    sources = [
        file for file in (ROOT / "agentlens_otel").rglob("*") if file.suffix in (".py", ".html", ".yaml")
    ]

    naming = [file for file in sources if re.search(r"openai[/:]gpt-", file.read_text("utf-8"))]

    assert naming == [ROOT / "agentlens_otel/config/__init__.py"]


NOVA = "amazon.nova-pro-v1:0"


@pytest.mark.parametrize(
    ("model", "base_model", "same_as"),
    [
        (f"bedrock/converse/{NOVA}", None, NOVA),
        (f"bedrock/invoke/us.{NOVA}", None, f"us.{NOVA}"),
        (f"bedrock/xx.{NOVA}", None, NOVA),
        (f"bedrock/converse/arn:aws:bedrock:us-east-1:1:inference-profile/us.{NOVA}", None, f"us.{NOVA}"),
        ("bedrock/converse/arn:aws:bedrock:us-east-1:1:application-inference-profile/a1", NOVA, NOVA),
        ("openai/responses/gpt-5", None, "gpt-5"),
        ("azure/judge", "azure/gpt-5-mini", "azure/gpt-5-mini"),
        ("azure/gpt-5", "gpt-5-mini", "azure/gpt-5-mini"),
        ("litellm_proxy/judge", "openai/gpt-5", "gpt-5"),
        ("azure/prod-gpt-5-mini-eu", None, "azure/gpt-5-mini"),
        ("azure/GPT41_mini", None, "azure/gpt-4.1-mini"),
        ("ollama_chat/llama2:latest", None, "ollama/llama2"),
    ],
)
def test_other_names_of_a_listed_model(model, base_model, same_as):
    found, expected = catalog.facts(model, base_model), catalog.facts(same_as)

    assert expected.context_tokens
    assert (found.price, found.context_tokens) == (expected.price, expected.context_tokens)
    assert found.provider == model.partition("/")[0]


@pytest.mark.parametrize(
    "model", ["azure/judge", "azure/gpt-4-9", "azure/demo1", "bedrock/x.y", "groq/gpt-5"]
)
def test_a_name_that_says_too_little_has_no_price(model):
    assert catalog.facts(model).price is None
