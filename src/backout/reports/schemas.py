"""The JSON Schemas of what people write for Backout and of the records that it exports."""

import json

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from backout.model.spec import Policy, TaskSpec
from backout.reports.evals import EvalCase
from backout.reports.records.model import IncidentRecord, OperationsRecord
from backout.runbooks.model import Runbook

SCHEMAS: dict[str, tuple[type[BaseModel], JsonSchemaMode]] = {
    "task": (TaskSpec, "validation"),
    "project": (Policy, "validation"),
    "runbook": (Runbook, "validation"),
    "eval-case": (EvalCase, "validation"),
    "operations-record": (OperationsRecord, "serialization"),
    "incident-record": (IncidentRecord, "serialization"),
}


class _Plain(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def schema_text(name: str) -> str:
    model, mode = SCHEMAS[name]
    made = model.model_json_schema(mode=mode, schema_generator=_Plain)
    made["title"] = f"Backout {name.replace('-', ' ')}"
    return json.dumps({"$schema": _Plain.schema_dialect, **made}, indent=2) + "\n"
