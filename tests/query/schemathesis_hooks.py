"""Loaded by schemathesis. The YAML routes declare their answers as text, and some hold several documents."""

import schemathesis


@schemathesis.deserializer("application/yaml")
def as_text(_context, response):
    return response.text
