"""Free loopback ports that parallel test runs do not hand out twice."""

import random
import socket
from collections import deque

# Below the kernel's range for clients, and apart from the range that tests/lab takes.
_RANGE = range(10000, 15000)
_random = random.SystemRandom()
_claims: deque[socket.socket] = deque()


def free_port() -> int:
    while True:
        port = _random.choice(_RANGE)
        claim = socket.socket(socket.AF_UNIX)
        try:
            # An abstract socket is a machine-wide lock that ends with this process.
            claim.bind(f"\0gputally-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > 100:
            _claims.popleft().close()
        return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex(("127.0.0.1", port)) == 0
