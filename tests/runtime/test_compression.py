import pytest

from gputally_runtime.messaging.compression import compressed, plain

EVENT = b'{"source":"prod","source_type":"kubernetes"}'


def test_what_a_stream_holds_already_can_still_be_read():
    assert plain(bytes.fromhex("486a5689eae643cafa20ffe1cbfeb5005e000fd9")) == EVENT


@pytest.mark.parametrize(
    "body",
    [EVENT, b"", b"rubbish", compressed(EVENT)[:-1], compressed(b" " * 2**24)],
    ids=["json", "empty", "rubbish", "cut", "enormous"],
)
def test_anything_else_comes_back_as_it_is(body):
    assert plain(body) == body
