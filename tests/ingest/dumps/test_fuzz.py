"""The parsers agree with the libraries that write each format, and fail only with a message."""

import json
import os
from contextlib import suppress

import classad2
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gputally.errors import InputError
from tests.ingest.dumps.samples import AD_JSON, JSON, LONG, YAML, listing, read

fuzz = settings(
    max_examples=int(os.environ.get("LAB_FUZZ", 60)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\ufeff"), max_size=12)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e9, 1e9) | texts
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=10)
names = st.sampled_from(["Xa", "Xb", "X_1", "Zed"])
ad_scalars = st.booleans() | st.integers(-(2**62), 2**62) | st.text('ab ",;=[]{}()#é', max_size=8)
ad_values = st.recursive(ad_scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=6)
noise = st.sampled_from([*'{}[]",:=\\\n -&*!|>#?', "---", "items", "kind", "<<", "&a", "*a", "null", "\0", "\x85"])


@fuzz
@given(st.lists(values, min_size=1, max_size=3), st.sampled_from([json.dumps, yaml.safe_dump]))
def test_what_json_and_yaml_write_is_read_back(tmp_path, specs, write):
    objects = [{"kind": "Node", "spec": spec} for spec in specs]
    assert read(tmp_path, write(listing(objects))) == objects


@fuzz
@given(st.lists(st.dictionaries(names, ad_values, max_size=4), min_size=1, max_size=3))
def test_what_htcondor_writes_is_read_back(tmp_path, extras):
    ads = [{"Machine": "m", "Name": f"slot{n}@m", **extra} for n, extra in enumerate(extras)]
    assert read(tmp_path, "".join(classad2.ClassAd(ad).printOld() + "\n" for ad in ads)) == ads


@pytest.mark.parametrize("clean", [JSON, YAML, LONG, AD_JSON], ids=["json", "yaml", "long", "ad json"])
@fuzz
@given(edits=st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 20), noise | texts), min_size=1, max_size=4))
def test_a_damaged_file_gives_objects_or_a_message(tmp_path, clean, edits):
    for at, length, inserted in edits:
        at %= len(clean) + 1
        clean = clean[:at] + inserted + clean[at + length :]
    with suppress(InputError):
        assert all(isinstance(found, dict) for found in read(tmp_path, clean))


@fuzz
@given(st.sampled_from([b"", b"\x1f\x8b\x08", b"\xff\xfe", b"{", b"a: ", b"A = "]), st.binary(max_size=60))
def test_arbitrary_bytes_are_refused(tmp_path, opening, rest):
    with pytest.raises(InputError):
        read(tmp_path, opening + rest)
