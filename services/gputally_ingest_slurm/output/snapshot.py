"""All that one poll, or one set of dumps, says about a cluster."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec

from gputally.errors import InputError
from gputally_ingest_slurm.output import text
from gputally_ingest_slurm.output.policy import Config, Object, Partition, Qos, Reservation, amount, at
from gputally_ingest_slurm.output.records import Job, Node

_FAULTS = (msgspec.MsgspecError, ValueError, TypeError, KeyError, AttributeError, OverflowError)
_OLDEST_PARSER = "v0.0.39"


class _Document(msgspec.Struct):
    """Jobs are most of a poll, so each is decoded straight into the few fields that are used."""

    nodes: list[msgspec.Raw] | None = None
    jobs: list[msgspec.Raw] | None = None
    partitions: Any = None
    reservations: Any = None
    qos: Any = None
    slurm_conf: Any = None
    last_update: Any = None
    meta: Any = None
    errors: Any = None


_decode = msgspec.json.Decoder(_Document).decode
_decode_node, _decode_job = msgspec.json.Decoder(Node).decode, msgspec.json.Decoder(Job).decode


def errors_in(document: Any) -> str:
    errors = at(document, "errors")
    said = (at(each, "error") or at(each, "description") for each in (errors if isinstance(errors, list) else ()))
    return "; ".join(dict.fromkeys(map(str, filter(None, said))))[:300]


def is_out_of_touch(failure: str) -> bool:
    """Whether slurmctld did not answer, as against refusing one list."""
    return any(sign in failure for sign in ("Unable to contact", "timed out", "Zero Bytes", "connection failure"))


class Snapshot:
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[int, Job] = {}
        self.partitions: dict[str, Partition] = {}
        self.reservations: dict[str, Reservation] = {}
        self.qos: dict[str, Qos] = {}
        self.associations: dict[tuple[str, str, str], str] = {}
        """The text of each, by account, user and partition. An account's own has no user."""
        self.config: Config | None = None
        self.listed: set[str] = set()
        """The kinds of which there was a list, even an empty one."""
        self.failures: dict[str, str] = {}
        """Why a kind could not be listed."""
        self.malformed: dict[str, list[Object]] = {}
        self.time = 0
        self.nodes_time = 0
        self.cluster: str | None = None
        self.version: str | None = None
        self.reader: str | None = None

    def add_output(self, output: bytes) -> None:
        """What one command or request gave. Raises ValueError if that is broken JSON."""
        if not output[:100].lstrip().startswith(b"{"):
            for document in text.documents(output.decode(errors="replace").split("\n")):
                self.add(document)
            return
        try:
            self.add(msgspec.structs.asdict(_decode(output)))
        except (msgspec.MsgspecError, RecursionError) as error:
            raise ValueError(f"its answer is not Slurm's JSON ({error})") from None

    def add(self, document: Object) -> None:
        self._add_about(document)
        failure = errors_in(document)
        for kind, add in self._adders().items():
            if not isinstance(items := document.get(kind), list):
                continue
            if failure:
                self.failures[kind] = failure
            else:
                self.listed.add(kind)
            for item in items:
                try:
                    add(item)
                except _FAULTS:
                    is_raw = type(item) is msgspec.Raw
                    found = msgspec.json.decode(bytes(item).decode(errors="replace")) if is_raw else item
                    self.malformed.setdefault(kind, []).append(found if isinstance(found, dict) else {})

    def whole(self, kind: str) -> bool:
        return kind in self.listed and kind not in self.failures and kind not in self.malformed

    def _add_about(self, document: Object) -> None:
        if isinstance(config := document.get("slurm_conf"), dict) and config:
            self.config = Config(config)
        if isinstance(document.get("last_update"), int | dict):
            try:
                time = amount(document, "last_update") % 2**33
                self.time = max(self.time, time)
                self.nodes_time = self.nodes_time if document.get("nodes") is None else time
            except msgspec.MsgspecError:
                self.malformed.setdefault("times", []).append({})
        about = at(document, "meta.slurm") or at(document, "meta.Slurm")
        self.version = self.version or str(at(about, "release") or "")[:40] or None
        if not at(document, "meta.plugin.type"):  # slurmrestd says root, whoever's token it is.
            self.reader = self.reader or at(document, "meta.client.user")
        if str(at(document, "meta.plugin.type")).removeprefix("openapi/") in ("v0.0.36", "v0.0.37", "v0.0.38"):
            raise InputError(f"this JSON is older than Slurm 23.02's ({_OLDEST_PARSER}). Save scontrol's text instead")
        if cluster := str(at(about, "cluster") or ""):
            if self.cluster not in (None, cluster):
                raise InputError(f"the clusters {self.cluster} and {cluster} need a name each, as in --from NAME=FILE")
            self.cluster = cluster

    def _adders(self) -> dict[str, Callable[[Any], None]]:
        def node(item: Any) -> None:
            record = _record(item, _decode_node, Node)
            self.nodes[record.name] = record

        def job(item: Any) -> None:
            record = _record(item, _decode_job, Job)
            self.jobs[record.job_id] = record

        def qos(item: Object) -> None:
            """slurmdbd has all the limits, and slurmctld the use."""
            new = Qos.of(item)
            old = self.qos.get(new.name, new)
            self.qos[new.name] = replace(new if new.is_whole else old, used=new.used or old.used)

        return {
            "nodes": node,
            "jobs": job,
            "partitions": lambda item: self.partitions.update({item["name"]: Partition(item)}),
            "reservations": lambda item: self.reservations.update({item["name"]: Reservation(item)}),
            "associations": lambda item: self.associations.update(
                {(item["account"], item["user"], item["partition"]): item["record"]}
            ),
            "qos": qos,
        }


def _record(item: Any, decode: Callable[[Any], Any], kind: type) -> Any:
    return decode(item) if type(item) is msgspec.Raw else msgspec.convert(item, kind)
