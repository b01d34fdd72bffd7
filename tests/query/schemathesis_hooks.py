"""Loaded by schemathesis. The YAML routes declare their answers as text, and some hold several documents."""

import schemathesis
from schemathesis.core.media_types import YAML_MEDIA_TYPES


@schemathesis.deserializer(*YAML_MEDIA_TYPES)
def as_text(_context, response):
    return response.text
