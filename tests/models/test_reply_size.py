"""A reply past the limit is refused while it arrives."""

import httpx
import pytest
from scripted import DONE, Raw, Stream, call, chunk, error

HUGE = 50_000_000


def is_refused(project, step):
    ran = project.run(step)
    is_small = project.journal.stat().st_size < 100_000 and len(project.server.requests) == 1
    return ran.code == 4 and "over the limit of 8,000,000 bytes" in ran.err and is_small


@pytest.mark.parametrize(
    "make", [str, lambda text: call("x", a=text), lambda text: error(500, text)]
)
def test_a_huge_answer_call_or_complaint_is_refused(project, client, stream, make):
    assert is_refused(project, make("x" * HUGE))


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_stream_of_many_pieces_is_hung_up_on(project, client, field):
    project.configure(model={"stream": True})
    pieces = [chunk(**{field: f"{number} " * 25_000}) for number in range(100, 600)]
    assert is_refused(project, Stream([*pieces, chunk("stop"), DONE]))


def test_anthropics_own_protocol_has_the_limit_too(project, stream):
    project.configure(model={"provider": "anthropic", "name": "claude-haiku-4-5"})
    assert is_refused(project, Raw(b"x" * HUGE))


def test_a_long_reply_and_other_uses_of_httpx_get_through(project, client, stream):
    assert project.run("word " * 100_000).code == 0
    assert len(httpx.Response(200, content=iter([b"x" * 9_000_000])).read()) == 9_000_000
