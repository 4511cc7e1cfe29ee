"""The OpenAPI document of the HTTP API. Parameters come from the read interface, and values from a file."""

from functools import cache
from importlib import resources
from typing import Any

import yaml

from agentlens_otel.reading.questions import QUESTIONS, USUAL_PAGE, Question
from agentlens_otel.web.api import PATHS, PREFIX

_VALUES = {
    "results": "Result",
    "runs": "Run",
    "conversation": "Conversation",
    "report": "Report",
    "problems": "Problem",
    "changes": "Changes",
}
_ERRORS = {
    "400": "A parameter is unknown or not valid.",
    "401": "The token is missing or wrong.",
    "403": "The host name is not one of ours. Behind a proxy, list it in `ui.hosts`.",
    "503": "The store did not answer. Try again.",
}


@cache
def openapi_document() -> dict[str, Any]:
    values = yaml.safe_load(resources.files(__package__).joinpath("values.yaml").read_text("utf-8"))
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "agentlens-otel",
            "version": "1",
            "description": f"Read-only. No filter is on by default, and a page has {USUAL_PAGE} items unless "
            "`limit` says otherwise. Later releases may add keys.",
        },
        "security": [{"token": []}, {}],
        "paths": {PREFIX + path: {"get": _operation(name, QUESTIONS[name])} for name, path in PATHS.items()},
        "components": {
            "securitySchemes": {
                "token": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "$AGENTLENS_TOKEN, if it is set.",
                }
            },
            "schemas": {name: _schema(value) for name, value in values.items()},
        },
    }


def _operation(name: str, question: Question) -> dict[str, Any]:
    value = _VALUES[name]
    body = {"items": [value], "next": "string?", "(warning)": "string"} if question.is_list else value
    errors = _ERRORS | ({"404": "It is not stored."} if question.subject else {})
    dimensions = " Any other dimension of the configuration is a filter too." * question.takes_dimensions
    return {
        "operationId": name,
        "description": question.description + dimensions,
        "parameters": [
            {
                "name": key,
                "in": "path" if key == question.subject else "query",
                "required": key == question.subject,
                "description": parameter.description,
                "schema": parameter.schema,
            }
            for key, parameter in question.parameters.items()
        ],
        "responses": {"200": _response("The answer.", body)}
        | {status: _response(text, "Error") for status, text in sorted(errors.items())},
    }


def _response(description: str, value: Any) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": _schema(value)}}}


def _schema(value: Any) -> dict[str, Any]:
    """JSON Schema for the short notation that values.yaml explains."""
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    if isinstance(value, dict):
        if "*" in value:
            return {"type": "object", "additionalProperties": _schema(value["*"])}
        return {
            "type": "object",
            "properties": {key.strip("()"): _schema(each) for key, each in value.items()},
            "required": [key for key in value if not key.startswith("(")],
        }
    if value.endswith("?"):
        return {"anyOf": [_schema(value[:-1]), {"type": "null"}]}
    if "|" in value:
        return {"type": "string", "enum": value.split("|")}
    if value[0].isupper():
        return {"$ref": f"#/components/schemas/{value}"}
    special: dict[str, dict[str, Any]] = {"any": {}, "time": {"type": "string", "format": "date-time"}}
    return special.get(value, {"type": value})
