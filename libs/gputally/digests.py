"""Digests by which a reader learns that it has lost a message."""

from hashlib import blake2b


def digest_of(content: str | bytes) -> str:
    return blake2b(content.encode() if isinstance(content, str) else content, digest_size=8).hexdigest()


class DigestSet:
    """The digests of named things, combined by XOR so that a change costs the same in a cluster of any size."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}
        self._combined = 0

    def get(self, name: str) -> str | None:
        return self._digests.get(name)

    def put(self, name: str, digest: str) -> None:
        self.discard(name)
        self._digests[name] = digest
        self._flip(name, digest)

    def discard(self, name: str) -> None:
        if (digest := self._digests.pop(name, None)) is not None:
            self._flip(name, digest)

    @property
    def combined(self) -> str:
        return f"{self._combined:016x}"

    def _flip(self, name: str, digest: str) -> None:
        self._combined ^= int(digest_of(f"{name}\0{digest}"), 16)
