"""A real nats-server with JetStream, on loopback."""

import shutil
import signal
from pathlib import Path

from tests.harness.ports import free_port
from tests.harness.process import Process
from tests.harness.tools import tool


class NatsServer:
    """Open to all unless `config` (lines of nats-server configuration) says otherwise. Use `with`, or start()."""

    def __init__(self, directory: Path, *, config: str = "", suite: str | None = None):
        self.directory = Path(directory)
        self.store = self.directory / "store"
        self.config = config
        self.suite = suite
        self.port = free_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.process: Process | None = None

    def start(self):
        self.directory.mkdir(parents=True, exist_ok=True)
        file = self.directory / "nats.conf"
        file.write_text(f'listen: "127.0.0.1:{self.port}"\njetstream {{ store_dir: "{self.store}" }}\n{self.config}\n')
        self.process = Process([tool("nats-server", self.suite), "-c", file])
        try:
            self.process.wait_for_output("Server is ready")
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self, number: int = signal.SIGTERM) -> None:
        if self.process:
            self.process.stop(number)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self, *, wipe: bool = False, config: str | None = None):
        """On the same port; `wipe` empties JetStream's store."""
        self.stop()
        if wipe:
            shutil.rmtree(self.store, ignore_errors=True)
        if config is not None:
            self.config = config
        return self.start()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


async def flushed(*clients) -> None:
    """Until the server has all that the clients sent. nats-py's first ping can overtake what it has buffered."""
    for client in clients:
        await client.flush(30)
        await client.flush(30)
