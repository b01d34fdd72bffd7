"""Digests by which a reader learns that it has lost a message."""

from hashlib import blake2b


def digest_of(content: str | bytes) -> str:
    return blake2b(content.encode() if isinstance(content, str) else content, digest_size=8).hexdigest()


class DigestSet:
    """The digests of named things, combined by XOR so that a change costs the same in a cluster of any size."""

    def __init__(self) -> None:
        self._digests: dict[str, tuple[str, int]] = {}
        """Each name's digest, and its part in the combined one."""
        self._combined = 0

    def get(self, name: str) -> str | None:
        return held[0] if (held := self._digests.get(name)) else None

    def put(self, name: str, digest: str) -> None:
        self.discard(name)
        part = int(digest_of(f"{name}\0{digest}"), 16)
        self._digests[name] = digest, part
        self._combined ^= part

    def discard(self, name: str) -> None:
        if held := self._digests.pop(name, None):
            self._combined ^= held[1]

    @property
    def combined(self) -> str:
        return f"{self._combined:016x}"
