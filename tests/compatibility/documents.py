"""Reads routes, subjects, fields and settings from the generated documents, which other tests hold to the code."""

import json
import re


def settings(code) -> set[str]:
    return set(re.findall(r"^\| `([\w.]+)` \|", (code.root / "docs/settings.md").read_text(), re.MULTILINE))


class Interface:
    """Each route, parameter, subject and field, with the fixed values that it may have. Null is one of those."""

    def __init__(self, code):
        self.sent, self.accepted, self.required = {}, {}, set()
        for service in ("query", "scheduler-config"):
            self._document = json.loads((code.root / f"docs/openapi-{service}.json").read_text())
            for path, methods in self._document["paths"].items():
                for method, operation in methods.items():
                    self._route(f"{service}: {method.upper()} {path}", operation)
        self._document = json.loads((code.root / "docs/asyncapi.json").read_text())
        for channel in self._document["channels"].values():
            # Only our own services read the inventory, so its fields may take new values.
            into = self.accepted if ".inventory." in channel["address"] else self.sent
            for name, message in channel["messages"].items():
                self._fields(into, f"{channel['address']} {name}", message["payload"])

    def _route(self, route, operation):
        self.accepted[route] = set()
        for parameter in operation.get("parameters", []):
            self._fields(self.accepted, name := f"{route} ?{parameter['name']}", parameter["schema"])
            if parameter.get("required"):
                self.required.add((route, name))
        for media, body in operation.get("requestBody", {}).get("content", {}).items():
            self._fields(self.accepted, f"{route} takes {media}", body.get("schema", {}))
        for media, body in operation["responses"].get("200", {}).get("content", {}).items():
            self._fields(self.sent, f"{route} gives {media}", body.get("schema", {}))

    def _fields(self, into, name, schema, within=()):
        values = into.setdefault(name, set())
        if (reference := schema.get("$ref")) and reference not in within:
            named = self._document["components"]["schemas"][reference.rpartition("/")[2]]
            self._fields(into, name, named, (*within, reference))
        values.update(schema.get("enum", []), [schema["const"]] if "const" in schema else [])
        if schema.get("type") == "null":
            values.add(None)
        for choice in (*schema.get("anyOf", []), *schema.get("oneOf", []), *schema.get("allOf", [])):
            self._fields(into, name, choice, within)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                self._fields(into, f"{name}[]", schema[key], within)
        for field, inner in schema.get("properties", {}).items():
            self._fields(into, f"{name}.{field}", inner, within)
            if into is self.accepted and field in schema.get("required", []):
                self.required.add((name, f"{name}.{field}"))
