"""A file that cannot give the right answer is refused, with the cause and the right command."""

import bz2
import gzip
import json

import pytest
import yaml

from gputally.errors import InputError
from gputally_ingest import dumps
from gputally_ingest.dumps import faults
from tests.ingest.dumps.samples import AD_JSON, ADS, JSON, LONG, NODE, POD, YAML, listing, raw_list, read

KUBECTL, CONDOR = "kubectl get nodes,pods -A -o json", "condor_status -json"
BOMB = "kind: Node\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
REFUSED = {
    "node table": ("NAME     STATUS   ROLES\nnode-a   Ready    <none>\n", "table", KUBECTL),
    "pod table under a warning": ("Warning: x\nNAMESPACE   NAME   READY\ndefault  p  1/1\n", "table", KUBECTL),
    "table without headers": ("node-a   Ready    <none>   3d   v1.34.1\n", "table", KUBECTL),
    "names": ("node/a\nnode/b\n", "table", KUBECTL),
    "server-side table": (json.dumps({"kind": "Table", "rows": []}), "table", KUBECTL),
    "describe": ("Name:               node-a\nRoles:              <none>\nLabels:  a=b\n", "describe", KUBECTL),
    "slot table": ("Name          OpSys      Arch   State\n\nslot1@a LINUX X86_64 Owner\n", "table", CONDOR),
    "compact table": ("Machine  Platform     Slots Cpus Gpus\n", "table", CONDOR),
    "autoformat": ("slot1@a Unclaimed 4\n", "table", CONDOR),
    "XML": ('<?xml version="1.0"?>\n<classads>', "XML", CONDOR),
    "new ClassAds": ('{\n[\n  Name = "a";\n]\n}', "new ClassAd", CONDOR),
    "only an error": ("Error from server (Forbidden): nodes is forbidden\n", "Forbidden", KUBECTL),
    "a saved refusal": (json.dumps({"kind": "Status", "code": 403}), "403", KUBECTL),
    "empty": (" \n", "empty", KUBECTL),
    "prose": ("hello there\n", "not JSON, YAML", CONDOR),
    "other JSON": ('{"a": 1}', "no objects of a scheduler", KUBECTL),
    "a kubeconfig": ("apiVersion: v1\nclusters: []\nkind: Config\n", "kubeconfig", KUBECTL),
    "both schedulers": (JSON + AD_JSON, "mixes", KUBECTL),
    "binary": (bytes(range(256)), "binary", KUBECTL),
    "bzip2": (bz2.compress(JSON.encode()), "bzip2", KUBECTL),
    "cut gzip": (gzip.compress(JSON.encode())[:-12], "cut short", KUBECTL),
    "damaged gzip": (gzip.compress(JSON.encode())[:-8] + b"12345678", "damaged", KUBECTL),
    "head cut off": (JSON[JSON.index('        "metadata"') :], "cut short", KUBECTL),
    "first page": (json.dumps(raw_list(NODE) | {"metadata": {"continue": "x"}}), "first pages", KUBECTL),
    "wrong JSON": (JSON.replace('"Pod",', '"Pod"'), "not valid JSON at line 27", KUBECTL),
    "wrong YAML": (YAML.replace("  kind: Pod", "\tkind: Pod"), "not valid YAML at line", KUBECTL),
    "deep JSON": ('{"kind": "Node", "a": ' + "[" * 200_000, "nested", KUBECTL),
    "deep YAML": ("kind: Node\na: " + "[" * 200_000, "nested", KUBECTL),
    "deep ad": ("Machine = " + "{" * 200_000 + "\n", "nested", CONDOR),
    "alias bomb": (BOMB, "aliases", KUBECTL),
    "alias cycle": ("kind: Node\na: &a [*a]\n", "alias", KUBECTL),
    "gzip bomb": (gzip.compress(b"[" + b" " * 2**24) + gzip.compress(b" " * 2**24) * 100, "gzipped size", KUBECTL),
    "a huge number": ('{"kind": "Node", "a": ' + "1" * 10_000 + "}", "too long", KUBECTL),
}


@pytest.mark.parametrize("case", REFUSED)
def test_the_refusal_names_the_file_the_cause_and_the_command(tmp_path, case):
    content, cause, command = REFUSED[case]
    with pytest.raises(InputError) as refusal:
        read(tmp_path, content)
    path, _, message = str(refusal.value).partition(" ")
    assert path == str(tmp_path / "dump")
    assert cause in message
    assert command in message
    assert "\n" not in message


@pytest.mark.parametrize("clean", [JSON, AD_JSON])
def test_json_cut_anywhere_is_refused(tmp_path, clean):
    for end in range(1, len(clean.rstrip())):
        with pytest.raises(InputError, match="cut short"):
            read(tmp_path, clean[:end])


def test_a_yaml_list_cut_anywhere_before_its_kind_is_refused(tmp_path):
    for end in range(len("apiVersion:"), YAML.index("kind: List") + len("kind: List")):
        with pytest.raises(InputError, match="cut short"):
            read(tmp_path, YAML[:end])


def test_yaml_documents_cut_inside_a_pods_spec_are_refused(tmp_path):
    pod = POD | {"metadata": {"name": "p", "uid": "1"}, "status": {"phase": "Running"}}
    whole = yaml.safe_dump_all([NODE, pod])
    assert read(tmp_path, whole.rstrip()) == [NODE, pod]
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, whole[: whole.index("  nodeName") - 3])


def test_long_output_cut_inside_an_ad_is_refused(tmp_path):
    second = len(LONG) // 2
    for end in (*range(10, LONG.index('"Unclaimed"') + 10), *range(second + 1, LONG.rindex("UpdatesLost") + 14)):
        with pytest.raises(InputError, match="cut short"):
            read(tmp_path, LONG[:end])


def test_a_file_over_the_size_limit_is_refused_unread(tmp_path):
    with (path := tmp_path / "dump").open("wb") as file:
        file.truncate(faults.MOST_BYTES + 1)
    with pytest.raises(InputError, match="8 GiB"):
        dumps.sniff(path)


@pytest.mark.parametrize("opening", ['{"kind": "Node", "a": "', "kind: Node\na: ", 'Machine = "'])
def test_one_endless_object_is_refused(tmp_path, opening):
    with pytest.raises(InputError, match="32 MiB"):
        read(tmp_path, opening + "x" * (faults.MOST_OBJECT_BYTES * 11 // 10))


def test_a_refusal_never_quotes_the_data(tmp_path):
    for content in (json.dumps(listing([NODE | {"a": "s3cret"}])).replace('t"}', 't" x}'), "kind: Pod\na: s3cret: x\n"):
        with pytest.raises(InputError) as refusal:
            read(tmp_path, content)
        assert "s3cret" not in str(refusal.value)


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "nothing", tmp_path):
        with pytest.raises(InputError, match=f"cannot read {path}"):
            dumps.sniff(path)


def test_a_file_of_the_other_scheduler_is_refused(tmp_path):
    assert read(tmp_path, AD_JSON) == ADS
    with pytest.raises(InputError, match="is from htcondor"):
        list(dumps.objects_of([str(tmp_path / "dump")], "kubernetes"))
