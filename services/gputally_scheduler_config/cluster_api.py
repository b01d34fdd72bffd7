"""The little of an API server that `verify` and `place --check` need. The command supplies it; the service has none."""

from typing import Any, Protocol


class ClusterApi(Protocol):
    @property
    def namespace(self) -> str:
        """The namespace that kubectl would use."""

    def request(
        self, method: str, path: str, *, params: dict[str, str] | None = None, body: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """The status and the JSON answer. It raises only when there is no answer."""


def refusal(status: int, answer: dict[str, Any]) -> str | None:
    return None if status < 300 else str(answer.get("message") or f"HTTP {status}")
