"""Checks requests and answers against a Swagger 2 file, and allows no field that it lacks."""

import json
import re
from pathlib import Path
from typing import Any

TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
    "array": list,
    "object": dict,
}


class Swagger:
    def __init__(self, file: str) -> None:
        self.document = json.loads(Path(file).read_text())

    def check_exchange(
        self, method: str, path: str, query: dict[str, str], body: Any, answer: Any
    ) -> None:
        """`answer` is None for a request that was refused. A form is a dict of its fields."""
        operation = self.operation(method.lower(), path)
        parameters = operation.get("parameters", [])
        known = {each["name"] for each in parameters if each["in"] == "query"}
        if unknown := set(query) - known:
            raise ValueError(f"{path} takes no {unknown}")
        if "filter" in query:
            self.check(json.loads(query["filter"]), {"$ref": "v2beta1Filter"}, "filter")
        for parameter in parameters:
            if parameter["in"] == "body":
                self.check(body, parameter["schema"], "request")
            elif parameter["in"] == "formData" and parameter["name"] not in body:
                raise ValueError(f"the form lacks {parameter['name']}")
        if answer is not None:
            self.check(answer, operation["responses"]["200"]["schema"], "answer")

    def operation(self, method: str, path: str) -> Any:
        for template, operations in self.document["paths"].items():
            if method in operations and re.fullmatch(re.sub(r"\{.*?\}", "[^/:]+", template), path):
                return operations[method]
        raise ValueError(f"there is no {method} {path}")

    def check(self, value: Any, schema: dict[str, Any], place: str) -> None:
        if "$ref" in schema:
            schema = self.document["definitions"][schema["$ref"].rpartition("/")[2]]
        if not isinstance(value, TYPES[schema.get("type", "object")]):
            raise ValueError(f"{place} is no {schema.get('type')}")
        if "enum" in schema and value not in schema["enum"]:
            raise ValueError(f"{place} cannot be {value}")
        if isinstance(value, list):
            for item in value:
                self.check(item, schema["items"], f"{place}[]")
        elif isinstance(value, dict) and "properties" in schema:
            for key, item in value.items():
                if key not in schema["properties"]:
                    raise ValueError(f"{place} has no field {key}")
                self.check(item, schema["properties"][key], f"{place}.{key}")
