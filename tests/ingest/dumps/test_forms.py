"""Each way of saving a dump gives the clean file's objects."""

import gzip
import io
import json
import os
import threading
import tracemalloc

import pytest
import yaml

from gputally_ingest import dumps
from gputally_ingest.dumps import text
from gputally_ingest_htcondor.classads.long_form import UNREADABLE
from tests.ingest.dumps.samples import (
    AD_JSON,
    ADS,
    JSON,
    LONG,
    NODE,
    OBJECTS,
    POD,
    YAML,
    listing,
    objects_in,
    raw_list,
    read,
)

WARNING = "Warning: v1 ComponentStatus is deprecated in v1.19+\n"
KLOG = 'E1225 10:00:00.123456   12345 memcache.go:287] "couldn\'t get resource list" err="[x]"\n'
SAVINGS = {
    "as it is": lambda t: t,
    "gzip": lambda t: gzip.compress(t.encode()),
    "gzip members": lambda t: gzip.compress(t[:50].encode()) + gzip.compress(t[50:].encode()),
    "BOM": lambda t: t.encode("utf-8-sig"),
    "PowerShell": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE without a mark": lambda t: t.encode("utf-16-be"),
    "gzipped UTF-16": lambda t: gzip.compress(t.encode("utf-16")),
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR": lambda t: t.replace("\n", "\r"),
    "blank lines around": lambda t: f"\n  \n{t}\n\n",
    "double spacing": lambda t: t.replace("\n", "\r\r\n"),
    "trailing spaces": lambda t: t.replace("\n", "  \n"),
    "no last line feed": lambda t: t.rstrip(),
    "warnings above": lambda t: WARNING + KLOG + t,
    "warning below": lambda t: t + WARNING,
    "a prompt above": lambda t: "me@host:~$ kubectl get nodes,pods -A -o json\n" + t,
    "a code fence": lambda t: f"```\n{t}```\n",
}
FORMATS = {"json": (JSON, OBJECTS), "yaml": (YAML, OBJECTS), "ad json": (AD_JSON, ADS), "long": (LONG, ADS)}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("format", FORMATS)
def test_how_a_file_was_saved_changes_nothing(tmp_path, format, saving):
    clean, objects = FORMATS[format]
    assert read(tmp_path, SAVINGS[saving](clean)) == objects


@pytest.mark.parametrize("format", FORMATS)
def test_where_the_chunks_of_a_file_end_changes_nothing(tmp_path, monkeypatch, format):
    monkeypatch.setattr("gputally_ingest.dumps.formats._LONGEST_PREAMBLE", 20)
    clean, objects = FORMATS[format]
    for size in (4, 5, 7, 64):
        monkeypatch.setattr(text, "CHUNK", size)
        assert read(tmp_path, clean.replace("\n", "\r\n").encode("utf-16")) == objects


LAYOUTS = {
    "appended objects": json.dumps(NODE) + json.dumps(POD),
    "JSON lines": f"{json.dumps(NODE)}\n{json.dumps(POD)}\n",
    "appended lists": f"{json.dumps(listing([NODE]))}\n{WARNING}\ufeff{json.dumps(listing([POD]))}",
    "raw lists": json.dumps(raw_list(NODE)) + json.dumps(raw_list(POD)),
    "raw lists with sorted keys": "".join(json.dumps(raw_list(item), sort_keys=True) for item in OBJECTS),
    "an array": json.dumps(OBJECTS),
    "an array of lists": json.dumps([raw_list(NODE), listing([POD])]),
    "a list of lists": json.dumps(listing([raw_list(NODE), raw_list(POD)])),
    "JSON documents": f"---\n{json.dumps(NODE)}\n---\n{json.dumps(POD)}\n",
    "YAML documents": "# saved\n" + yaml.safe_dump_all([NODE, None, POD], explicit_start=True),
    "YAML lists appended without ---": yaml.safe_dump(listing([NODE])) + WARNING + yaml.safe_dump(listing([POD])),
    "YAML objects appended without ---": yaml.safe_dump(NODE) + yaml.safe_dump(POD),
    "messages that look like other formats": f"info: using context a\nlevel=warn msg=x\n{JSON}",
    "retyped kinds": json.dumps(listing([NODE | {"kind": "node"}, POD | {"kind": "POD "}], "list")),
    "YAML from a web page": YAML.replace(" ", "\xa0"),
    "a YAML sequence": yaml.safe_dump(OBJECTS),
    "raw YAML lists": yaml.safe_dump_all(map(raw_list, OBJECTS)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_how_objects_are_laid_out_changes_nothing(tmp_path, layout):
    assert read(tmp_path, LAYOUTS[layout]) == OBJECTS


def test_items_taken_out_of_a_raw_list_are_known_by_their_shape(tmp_path):
    items = [raw_list(item)["items"][0] for item in OBJECTS]
    assert [found["kind"] for found in read(tmp_path, json.dumps(items))] == ["Node", "Pod"]


@pytest.mark.parametrize("kind", ["PodList", "List"])
@pytest.mark.parametrize("items", [[], None])
@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump])
def test_an_empty_list_is_kept_as_a_marker(tmp_path, kind, items, write):
    assert read(tmp_path, write(listing(items, kind))) == [{"kind": kind, "items": []}]


def test_an_empty_array_is_a_pool_without_ads(tmp_path):
    assert read(tmp_path, "[\n]\n") == []
    assert dumps.sniff(tmp_path / "dump") == "htcondor"


def test_an_item_that_is_no_object_does_not_hide_the_others(tmp_path):
    assert read(tmp_path, json.dumps(listing([7, NODE, None]))) == [NODE, {"kind": ""}, {"kind": ""}]


def test_all_the_pages_of_a_list_are_a_whole_list(tmp_path):
    first = raw_list(NODE) | {"metadata": {"continue": "token"}}
    assert read(tmp_path, json.dumps(first) + json.dumps(raw_list(NODE))) == [NODE, NODE]


def test_yaml_aliases_and_merges_are_followed(tmp_path):
    content = "- &a {kind: Node, metadata: &m {name: a}}\n- {<<: *a, kind: Pod}\n- {kind: Node, metadata: *m}\n"
    assert read(tmp_path, content) == [{"kind": kind, "metadata": {"name": "a"}} for kind in ("Node", "Pod", "Node")]


def test_ads_that_lost_the_blank_line_between_them_are_parted(tmp_path):
    assert read(tmp_path, LONG.replace("\n\n", "\n")) == ADS


@pytest.mark.parametrize("line", ["what is this", 'Cpus = "open', "Cpus = { 1,", "Cpus ="])
def test_a_line_that_is_no_attribute_marks_only_its_ad(tmp_path, line):
    content = LONG.replace("ChildName", f"{line}\nChildName", 1)
    assert read(tmp_path, content) == [ADS[0] | {UNREADABLE: True}, ADS[1]]


def test_a_string_may_end_in_a_backslash(tmp_path):
    assert read(tmp_path, 'Machine = "m"\nName = "C:\\dir\\"\n\n')[0]["Name"] == "C:\\dir\\"


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(JSON.encode()))))
    assert dumps.sniff("-") == "kubernetes"
    assert list(objects_in("-")) == list(objects_in("-")) == OBJECTS


def test_a_named_pipe_is_read_once_and_kept(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_text, args=[LONG])
    writer.start()
    assert dumps.sniff(pipe) == "htcondor"
    writer.join()
    assert list(objects_in(pipe)) == ADS


@pytest.mark.parametrize("format", ["json", "yaml"])
def test_a_long_list_is_never_held_whole(tmp_path, format):
    pod = POD | {"data": "x" * 160_000}
    if format == "json":
        content = json.dumps(listing([pod] * 200))
    else:
        content = f"apiVersion: v1\nitems:\n{yaml.safe_dump([pod]) * 200}kind: List\n"
    (path := tmp_path / "dump").write_text(content)
    tracemalloc.start()
    try:
        assert sum(1 for _ in objects_in(path)) == 200
        assert tracemalloc.get_traced_memory()[1] < len(content) / 3
    finally:
        tracemalloc.stop()
