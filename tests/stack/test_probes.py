"""What `run` says of a service that is not ready."""

import httpx

from gputally_stack.addresses import Address
from gputally_stack.probes import STARTING, http_obstacle
from tests.harness import GPUTALLY, Process, environment, free_port


def test_an_http_service_that_is_not_ready_gives_its_sentence_and_not_its_json():
    address, no_query = Address("127.0.0.1", free_port()), f"http://127.0.0.1:{free_port()}"
    assert http_obstacle(address) == STARTING
    command = [GPUTALLY, "serve", "scheduler-config", "--port", str(address.port), "--url", no_query]
    with Process(command, env=environment()) as service:
        obstacle = service.wait_until(lambda: (said := http_obstacle(address)) != STARTING and said, "an answer")
        assert obstacle == httpx.get(f"{address.url()}/readyz", trust_env=False).json()["message"]
        assert no_query in obstacle
