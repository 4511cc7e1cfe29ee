"""Run by Phoenix's own Python, as `phoenix_tables.py URL PROJECT`: saves a project's spans as users do."""

import json
import sys
from pathlib import Path

from phoenix.client import Client

url, project = sys.argv[1:]
spans = Client(base_url=url).spans
Path("client.json").write_text(json.dumps(spans.get_spans(project_identifier=project, limit=10_000)))
table = spans.get_spans_dataframe(project_identifier=project, limit=10_000)
table.to_csv("table.csv")
table.to_json("columns.json")
table.to_json("rows.json", orient="records", date_format="iso", date_unit="us")
table.to_json("rows.jsonl", orient="records", lines=True)
