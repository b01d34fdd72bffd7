"""Asks slurmrestd."""

import asyncio
import base64
import json
import os
import re
import ssl
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import httpx

from gputally.errors import InputError, UnreachableError
from gputally.hosts import without_credentials
from gputally_ingest_slurm.output.snapshot import Snapshot, errors_in, is_out_of_touch
from gputally_ingest_slurm.settings import SlurmSettings

_VERSIONS = [f"v0.0.{number}" for number in (45, 44, 43, 42, 41, 40, 39, 46, 47, 48)]
"""The newest that is known first. Each release of Slurm serves three or four."""
_FIRST_WITH_CONFIG = "v0.0.45"
# flags=ALL alone leaves gres_used empty. v0.0.39 takes no flags, and always gives all.
_EVERYTHING = "?flags=ALL&flags=DETAIL"
_TOKEN = re.compile(r"(?:export\s+)?(?:SLURM_JWT=)?[\"']?([\w.~+/=-]+)[\"']?", re.ASCII)


class Slurmrestd:
    def __init__(self, url: str, token_file: str | None, settings: SlurmSettings) -> None:
        self.name = f"slurmrestd at {without_credentials(url)}"
        self._socket = "/" + url[5:].lstrip("/") if url.startswith("unix:") else None
        given = re.fullmatch(r"(.*?)(?:/slurm/(v0\.0\.\d+))?/*", "http://localhost" if self._socket else url, re.DOTALL)
        self._url: str = given[1] if given else url
        self._pinned: str | None = given[2] if given else None
        self._version = self._pinned
        self._token_file, self._timeout = token_file, settings.timeout_seconds
        self._trust = ssl.create_default_context() if url.lower().startswith("https") else False

    async def poll(self) -> Snapshot:
        token, snapshot = self._token(), Snapshot()
        transport = httpx.AsyncHTTPTransport(uds=self._socket) if self._socket else None
        headers = {"Accept": "application/json"} | ({"X-SLURM-USER-TOKEN": token} if token else {})
        async with httpx.AsyncClient(transport=transport, verify=self._trust, headers=headers, timeout=None) as client:
            version = self._version = self._version or await self._find_version(client, token)
            everything = "" if version == "v0.0.39" else _EVERYTHING
            paths = {kind: f"slurm/{version}/{kind}/{everything}" for kind in ("nodes", "jobs", "partitions")}
            paths["reservations"] = f"slurm/{version}/reservations/"
            if version >= _FIRST_WITH_CONFIG:
                paths["config"] = f"slurm/{version}/conf"
            for kind, path in paths.items():
                failure = await self._read(client, token, path, kind, snapshot)
                if (kind == "nodes" and failure) or is_out_of_touch(failure):
                    self._version = self._pinned if "HTTP 404" in failure else version  # It may have been upgraded.
                    raise UnreachableError(f"{self.name} could not list the {kind}: {failure}")
            if version == "v0.0.39":
                _add_states(snapshot, await self._get(client, token, "slurm/v0.0.38/partitions/"))
            if any(each.qos for each in snapshot.partitions.values()):
                with suppress(UnreachableError):  # slurmctld works on without slurmdbd.
                    await self._read(client, token, f"slurmdb/{version}/qos/", "qos", snapshot)
        return snapshot

    async def _read(self, client: httpx.AsyncClient, token: str, path: str, kind: str, snapshot: Snapshot) -> str:
        """Adds one list to the snapshot, or else says why not."""
        response, failure = await self._get(client, token, path), ""
        if response.is_success:
            try:
                await asyncio.to_thread(snapshot.add_output, response.content)
            except ValueError as error:
                failure = str(error)
        else:
            failure = _refusal(response)
        failure = failure or snapshot.failures.get(kind, "")
        if not failure and kind != "config" and kind not in snapshot.listed:
            failure = "its answer is not Slurm's JSON"
        if failure:
            snapshot.failures[kind] = failure
        return failure

    async def _find_version(self, client: httpx.AsyncClient, token: str) -> str:
        for version in _VERSIONS:
            if (await self._get(client, token, f"slurm/{version}/ping/")).status_code != 404:
                return version
        raise UnreachableError(f"{self.name} serves no known version of the API. It must be of Slurm 23.02 or later")

    async def _get(self, client: httpx.AsyncClient, token: str, path: str) -> httpx.Response:
        try:
            response = await asyncio.wait_for(client.get(f"{self._url}/{path}"), self._timeout)
        except TimeoutError:
            raise UnreachableError(f"{self.name} did not answer within {self._timeout:g} s") from None
        except httpx.InvalidURL as error:
            raise InputError(f"slurmrestd's URL is not valid: {error}") from None
        except httpx.HTTPError as error:
            raise UnreachableError(f"cannot reach {self.name}: {str(error) or type(error).__name__}") from None
        if response.status_code in (401, 511) or "authentication error" in _refusal(response):
            raise UnreachableError(f"{self.name} refused access ({_refusal(response)}). {self._about(token)}")
        return response

    def _token(self) -> str:
        """Read each time, so that it can be renewed. It may be saved as `scontrol token` prints it."""
        text = os.environ.get("SLURM_JWT", "")
        if self._token_file:
            try:
                text = Path(self._token_file).expanduser().read_text("utf-8-sig", errors="replace")
            except OSError as error:
                raise UnreachableError(f"cannot read the token in {self._token_file}: {error.strerror}") from None
        if not text.strip():
            return ""
        if not (found := _TOKEN.fullmatch(text.strip())):
            raise UnreachableError(f"{self._token_file or 'SLURM_JWT'} does not hold a token from `scontrol token`")
        return found[1]

    def _about(self, token: str) -> str:
        if not token:
            return "It needs a token from `scontrol token`, in SLURM_JWT or in the file that slurm.token_file names"
        where = f"The token in {self._token_file or 'SLURM_JWT'}"
        with suppress(ValueError, LookupError, TypeError, OverflowError, OSError):
            expiry = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["exp"]
            if expiry <= time.time():
                ended = datetime.fromtimestamp(expiry, UTC)
                return f"{where} expired at {ended:%Y-%m-%d %H:%M:%S} UTC; renew it with `scontrol token`"
        return f"{where} is not accepted; get another with `scontrol token`"


def _add_states(snapshot: Snapshot, older: httpx.Response) -> None:
    """In 23.02, only the API before the newest gives a partition's state and flags."""
    renamed = {"reservation_required": "REQ_RESV", "least_loaded_nodes": "LLN"}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for found in older.json()["partitions"]:
            if partition := snapshot.partitions.get(found["name"]):
                partition.flags = tuple(renamed.get(flag, flag.upper()) for flag in found["flags"])
                partition.state, partition.flags_known = found["state"], True
                partition.exclusive = "USER" if "EXCLUSIVE_USER" in partition.flags else partition.exclusive


def _refusal(response: httpx.Response) -> str:
    if response.is_success:
        return ""
    said = ""
    with suppress(ValueError):
        said = errors_in(response.json())
    return f"HTTP {response.status_code}" + (f": {said}" if said else "")
