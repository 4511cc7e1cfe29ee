"""A server on loopback for both decision protocols, which answers chat requests from a script too."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.scripted_judge import Reply, ScriptedJudge, _Handler

# Importing litellm to ask would take seconds.
needs_decisions = pytest.mark.skipif(
    not Path(find_spec("litellm").origin).with_name("decisions").exists(),
    reason="needs litellm 1.104.2 or later, for decision models",
)
JEV, LUNA = "typesafe/jev-latest", "openai/gpt-6-luna"


def sure(text, question):
    """That it is good, or of the first choice."""
    count = len(question["options"])
    return {"predicate": 0.93, "score": [0] * (count - 1) + [1], "choice": [1] + [0] * (count - 1)}[
        question["type"]
    ]


def _questions(request):
    """In one form, with `options` from each label to its description."""
    if "state" not in request:
        return [
            each
            | {
                "options": {
                    one.get("label") or one["value"]: one.get("description")
                    for one in each.get("levels") or each.get("choices") or ()
                }
            }
            for each in request["questions"]
        ]
    questions = []
    for name, each in request["questions"].items():
        options = each.get("criteria") or {}
        if each["type"] == "score":
            options = {label: text or None for label, _, text in (one.partition(": ") for one in options)}
        kind = each["type"].replace("noul", "predicate")
        questions.append(
            {"name": name, "type": kind, "instructions": each["instructions"], "options": options}
        )
    return questions


def _answer(question, given, is_openai):
    kind, labels = question["type"], list(question["options"])
    if kind == "predicate":
        return {"type": kind, "probability": given} if is_openai else {"type": "noul", "noul": given}
    values = labels if kind == "choice" else range(len(labels))
    answer = {"type": kind, "confidence": 0.5}
    if kind == "choice":
        answer["choice"] = labels[given.index(max(given))]
    else:
        answer["score"] = sum(level * chance for level, chance in enumerate(given))
    if is_openai:
        named = [{"label": label} if kind == "score" else {} for label in labels]
        listed = [{"value": v, "probability": p, **n} for v, p, n in zip(values, given, named, strict=True)]
        return answer | {"probabilities": listed}
    legend = {"legend": dict(enumerate(labels))} if kind == "score" else {}
    return answer | legend | {"probabilities": dict(zip(values, given, strict=True))}


class _DecisionHandler(_Handler):
    def do_POST(self):
        if not self.path.endswith(("/decisions", "/systemone")):
            return super().do_POST()
        server, is_openai = self.server, self.path.endswith("/decisions")
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text, questions = request["input" if is_openai else "state"], _questions(request)
        server.calls.append({"path": self.path, "input": text, "questions": questions, "body": request})
        server.headers.append(dict(self.headers))
        answers = {}
        for question in questions:
            given = server.decide(text, question)
            if isinstance(given, Reply):
                return self._send(given, given.body or {"error": {"message": given.content or "scripted"}})
            if given is not None:
                answers[question["name"]] = _answer(question, given, is_openai)
        if is_openai:
            names = (question["name"] for question in questions)
            answers = [{"name": name, **answers.get(name, {"type": "refusal"})} for name in names]
        model = request["model"].replace("latest", "1.14.0")
        return self._send(Reply(), {"model": model, "answers": answers, **server.usage})


class ScriptedDecider(ScriptedJudge):
    """Set `decide` to a function from the input and one question to its answer.

    That is a probability, a list with one for each option, None for a refusal, or a Reply for the whole call.
    """

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = _DecisionHandler
        self.decide, self.calls = sure, []
        self.usage = {"usage": {"input_tokens": 1000, "output_tokens": 0, "total_tokens": 1000}}

    def settings_for(self, model):
        if model.startswith("typesafe/"):
            return {"model": model, "api_base": self.address}
        return {"model": model, "api_base": self.api_base, "api": "decisions"}
