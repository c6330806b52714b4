"""What holds on the direct path and through litellm alike, whole or streamed.

The server is scripted, with the replies that providers document.
"""

import json
import socket

import pytest
from conftest import KEY
from scripted import DONE, DROP, Raw, Stream, call, chunk, error, reply, streamed

from harness.models import retry

pytestmark = pytest.mark.usefixtures("client")
LIST = call("list_files")
WRITE = call("write_file", path="a", content="x")
PRICE = {"input_per_million": 10, "output_per_million": 30}
STEPS = [call("read_file", path=f"{number}") for number in range(4)]


def assistant_turn(server):
    return next(m for m in server.requests[-1]["messages"] if m["role"] == "assistant")


def use(project, provider, name):
    project.configure(model={"provider": provider, "name": name})
    project.write(".env", f"{provider.upper()}_API_KEY={KEY}")


def test_calls_results_and_usage_make_the_round_trip(project, server, stream):
    text = "一\u2028two\x85 😀"
    calls = [call("write_file", path="a", content=text), LIST]
    ran = project.run(reply(*calls, content="First this."), text, flags=["--yes", "--json"])
    assert (ran.json["answer"], project.read("workspace/a")) == (text, text)
    assert ran.json["usage"]["tokens"] == sum(map(sum, server.billed))
    assert [one["id"] for one in assistant_turn(server)["tool_calls"]] == [c["id"] for c in calls]
    assert bool(server.requests[0].get("stream")) == stream
    assert f"Bearer {KEY}" in server.headers[0].values()
    assert server.paths == ["/v1/chat/completions"] * 2 and len(project.events("model_reply")) == 2


# Endings


@pytest.mark.parametrize("finish", ["error", "insufficient_system_resource", "something_new"])
def test_only_a_known_good_ending_is_an_answer(project, server, stream, finish):
    assert project.run(reply(WRITE, content="Half an", finish=finish), "Whole.").out == "Whole.\n"
    ran = project.run(reply(content="Half an", finish=finish))
    assert (ran.code, ran.out) == (4, "") and finish in ran.err
    assert not (project.workspace / "a").exists()


@pytest.mark.parametrize("finish", ["stop", "eos", "end_turn"])
def test_calls_run_because_they_are_there(project, stream, finish):
    assert project.run(reply(LIST, finish=finish), reply(content="Ok.", finish=finish)).code == 0
    assert project.statuses() == ["ok"]


@pytest.mark.parametrize(
    "refusal, named",
    [
        (reply(WRITE, content="Half an", finish="content_filter"), "content_filter"),
        (reply(refusal="I will not help with that."), "I will not help with that."),
    ],
)
def test_a_refusal_is_named_runs_nothing_and_is_not_sent_again(
    project, server, stream, refusal, named
):
    ran = project.run(refusal, "Done.")
    assert (ran.code, ran.out, len(server.requests)) == (4, "", 1)
    assert "refused" in ran.err and named in ran.err and not project.events("tool_call")


def test_an_empty_reply_after_a_result_gets_a_new_message(project, server, stream):
    assert project.run(LIST, reply(), "Done.").code == 0
    assert server.requests[2]["messages"][-1] == {"role": "user", "content": retry.GO_ON}
    assert project.cli("replay").code == 0


# Usage and prices


def test_thinking_that_shows_only_in_the_total_is_counted(project, server):
    def thinking(body):
        usage = {"prompt_tokens": 500, "completion_tokens": 5}
        usage["total_tokens"] = 500 + body["max_tokens"]
        return Raw({**reply(STEPS[len(server.requests) % 4]), "usage": usage})

    project.configure(model={"price": PRICE}, budget={"max_total_tokens": 10_000})
    ran = project.run(thinking, flags=["--json"])
    used = sum(500 + request["max_tokens"] for request in server.requests)
    assert ran.code == 3 and ran.json["usage"]["tokens"] == used <= 10_000


def test_cached_tokens_cost_the_listed_discount(project):
    usage = {"prompt_tokens": 1_000, "completion_tokens": 10, "total_tokens": 1_010}
    usage["prompt_tokens_details"] = {"cached_tokens": 800}
    project.configure(model={"name": "gpt-4o-mini"})
    ran = project.run(Raw({**reply(content="Ok."), "usage": usage}), flags=["--json"])
    assert ran.json["usage"]["cost_usd"] == pytest.approx((200 * 0.15 + 800 * 0.075 + 6) / 1e6)


def test_openrouters_default_takes_a_dollar_cap_and_costs_what_it_says(project):
    use(project, "openrouter", "openai/gpt-5.4-mini")
    project.configure(budget={"max_cost_usd": 1})
    usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10, "cost": 0.0123}
    ran = project.run(Raw({**reply(content="Ok."), "usage": usage}), flags=["--json"])
    assert (ran.code, ran.json["usage"]["cost_usd"]) == (0, 0.0123)


@pytest.mark.parametrize(
    "charge, each",
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.03}}, 0.03),
        ({"cost": 0.03, "is_byok": False, "cost_details": {"upstream_inference_cost": 1}}, 0.03),
        ({"cost": 0.005, "is_byok": True}, 0.005 + 0.015 + 0.0006),
    ],
)
def test_a_dollar_cap_holds_with_ones_own_key_at_openrouter(project, server, stream, charge, each):
    def step(body):
        usage = {"prompt_tokens": 100_000, "completion_tokens": 1_000, **charge}
        whole = {**reply(call("read_file", path=f"{len(server.requests)}")), "usage": usage}
        return streamed(whole, with_usage=True) if stream else Raw(whole)

    use(project, "openrouter", "openai/gpt-4o-mini")
    project.configure(budget={"max_cost_usd": 0.1})
    ran = project.run(step, flags=["--json"])
    assert ran.code == 3 and 3 <= len(server.requests) <= 5
    assert ran.json["usage"]["cost_usd"] == pytest.approx(each * len(server.requests))


@pytest.mark.parametrize(
    "name, field", [("gpt-5.4-mini", "max_completion_tokens"), ("x", "max_tokens")]
)
def test_the_reply_limit_has_the_name_that_the_model_takes(project, server, name, field):
    project.configure(model={"name": name, "max_tokens": 99})
    project.run()
    assert {key: value for key, value in server.requests[0].items() if "max_" in key} == {field: 99}


# Reasoning


def test_openrouters_reasoning_details_go_back_at_the_top(project, server, stream):
    use(project, "openrouter", "google/gemini-flash-latest")
    details = [{"type": "reasoning.encrypted", "data": "c2ln", "index": 0}]
    assert project.run(reply(LIST, reasoning_details=details), "Done.").code == 0
    assert assistant_turn(server)["reasoning_details"] == details


def test_deepseeks_empty_reasoning_goes_back(project, server, stream, client):
    use(project, "deepseek", "deepseek-v4-flash")
    assert project.run(reply(LIST, reasoning_content=""), "Done.").code == 0
    padding = " " if client == "litellm" else ""
    assert assistant_turn(server)["reasoning_content"] in ("", padding)


def test_claude_behind_openrouter_gets_cache_marks(project, server):
    use(project, "openrouter", "anthropic/claude-haiku-4.5")
    project.configure(budget={"max_cost_usd": 1})
    assert project.run(LIST, "Done.").code == 0
    marked = ["cache_control" in json.dumps(m) for m in server.requests[1]["messages"]]
    assert marked == [True, True, False, True]


# Streams


@pytest.fixture
def streaming(project):
    project.configure(model={"stream": True})


@pytest.mark.parametrize(
    "half",
    [
        Stream([chunk(content="Half an")], broken=True),
        Stream([chunk(content="Half an")]),
        Stream([chunk(content="Half an"), DONE]),
        Stream([chunk(content="Half an"), {"error": {"message": "Overloaded", "code": 502}}]),
        Stream([chunk(tool_calls=[{"index": 0, **WRITE}])], broken=True),
    ],
    ids=["dropped", "ended", "no finish", "error", "call"],
)
def test_a_broken_stream_is_no_answer(project, streaming, half):
    assert project.run(half, "Whole.").out == "Whole.\n"
    assert [event["may_be_billed"] for event in project.events("model_error")] == [True]
    assert "Half an" not in project.journal.read_text() and not project.events("tool_call")


@pytest.mark.parametrize("tokens, answer", [(5, "Whole.\n"), (4_096, "Again.\n")])
def test_a_stream_with_usage_and_its_last_line_needs_no_ending(project, streaming, tokens, answer):
    usage = {**chunk(), "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": tokens}}
    pieces = [chunk(content="Whole."), usage]
    assert project.run(Stream([*pieces, DONE]), "Again.").out == answer
    assert project.run(Stream(pieces), "Again.").out == "Again.\n"


@pytest.mark.parametrize(
    "piece, is_alive",
    [(b": ping\n\n", False), (chunk(content=""), False), (chunk(content="a"), True)],
)
def test_only_output_is_a_sign_of_life(project, server, streaming, piece, is_alive):
    project.run()  # The first request of a process is slow to set up.
    project.configure(model={"timeout_seconds": 1})
    slowly = [piece, lambda: server.closing.wait(0.1)] * 14
    ran = project.run(Stream([*slowly, chunk("stop", content="."), DONE]), "Again.")
    assert ran.out == ("a" * 14 + ".\n" if is_alive else "Again.\n")
    assert ("was silent" in ran.err) != is_alive


def test_arguments_under_a_moving_index_are_one_call(project, streaming):
    parts = [{"id": "a", "type": "function", "function": {"name": "write_file", "arguments": ""}}]
    parts += [{"function": {"arguments": text}} for text in ('{"path": "a", ', '"content": "x"}')]
    pieces = [chunk(tool_calls=[{"index": index, **part}]) for index, part in enumerate(parts)]
    assert project.run(Stream([*pieces, chunk("tool_calls"), DONE]), "Done.").code == 0
    assert project.statuses() == ["ok"] and project.read("workspace/a") == "x"


def test_plain_json_may_answer_a_stream_request(project, server, streaming):
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    steps = [Raw({**step, "usage": usage}) for step in (reply(LIST), reply(content="Done."))]
    ran = project.run(*steps, flags=["--json"])
    assert (ran.json["answer"], ran.json["usage"]["tokens"]) == ("Done.", 20)
    assert project.statuses() == ["ok"] and len(server.requests) == 2


def test_comments_and_odd_borders_in_a_stream_are_harmless(project, streaming):
    event = f"data: {json.dumps(chunk(content='né'), ensure_ascii=False)}\r\n\r\n".encode()
    bytes_apart = [event[index : index + 1] for index in range(len(event))]
    pieces = [b": PROCESSING\n\n", *bytes_apart, b"\n", chunk("stop"), DONE]
    assert project.run(Stream(pieces)).out == "né\n"


@pytest.mark.parametrize("cap", [{"max_total_tokens": 20_000}, {"max_cost_usd": 1}])
def test_the_caps_hold_when_a_stream_has_no_usage(project, server, streaming, cap):
    def without_usage(body):
        one = call("read_file", path=f"{len(server.requests)}")
        return Stream([chunk(tool_calls=[{"index": 0, **one}]), chunk("tool_calls"), DONE])

    project.configure(model={"price": PRICE}, budget=cap)
    assert project.run(without_usage).code == 3 and len(server.requests) <= 3
    assert {event["tokens"] for event in project.events("model_reply")} == {None}


def test_a_server_that_refuses_stream_options_is_asked_without_them(project, server, streaming):
    assert project.run(error(400, "unknown field: stream_options"), "Done.").code == 0
    assert "stream_options" not in server.requests[1]


# Patience


@pytest.mark.parametrize("fault", [error(408), error(429), error(503), error(529), DROP])
def test_a_passing_fault_is_waited_out(project, server, stream, waits, fault):
    project.configure(model={"retry_seconds": None})
    ran = project.run(*[fault] * 14, "Done.")
    assert ran.code == 0 and sum(waits) > 20 and ran.err.count("trying again in") == 14
    assert project.cli("replay").code == 0


def test_the_waits_grow_to_a_cap_and_end_with_retry_seconds(project, waits, monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.5)
    project.configure(model={"retry_seconds": None})
    assert project.run(error(503)).code == 4
    assert waits[0] <= 0.5 and waits[:6] == sorted(waits[:6]) and 570 < sum(waits) <= 600
    assert all(22 < wait <= 30 for wait in waits[6:-1]) and len(set(waits[6:-1])) > 1


def test_patience_starts_afresh_after_a_reply_and_can_be_turned_off(project, server, waits):
    slow_down = error(429, retry_after="40")
    project.configure(model={"retry_seconds": 60})
    assert project.run(slow_down, LIST, slow_down, slow_down, "Done.").code == 0
    assert waits[:2] == [40, 40] and waits[2] <= 20
    project.configure(model={"retry_seconds": 0})
    assert project.run(slow_down, "Done.").code == 4 and len(waits) == 3


def test_only_attempts_that_may_have_been_billed_use_up_calls(project, server):
    project.configure(budget={"max_llm_calls": 2})
    ran = project.run(*[error(503)] * 3, LIST, error(429), "Done.", flags=["--json"])
    assert (ran.code, ran.json["usage"]["llm_calls"]) == (0, 2)
    assert [event["request"] for event in project.events("model_request")] == [1, 2, 3, 4, 5, 6]
    assert project.cli("replay").code == 0
    assert project.run(DROP, DROP, "Done.").code == 3


def test_silence_is_a_passing_fault(project, server, stream):
    project.run()  # The first request of a process is slow to set up.
    project.configure(model={"timeout_seconds": 0.3, "retry_seconds": 60})
    stall = server.hang
    if stream:
        stall = Stream([chunk(content="Half"), lambda: server.closing.wait(60)])
    ran = project.run(stall, "Done.")
    assert ran.out == "Done.\n" and "was silent" in ran.err
    assert project.events("model_error")[0]["may_be_billed"]


def test_a_server_that_never_answered_is_named_and_not_waited_for(project, waits):
    with socket.socket() as reserved:  # ours, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        project.configure(model={"api_base": f"http://me:pw@{address}/v1", "retry_seconds": None})
        ran = project.run(flags=["--json"])
    assert (ran.code, ran.json["usage"]["llm_calls"]) == (4, 0) and sum(waits) <= 3
    assert f"cannot reach http://{address}/v1" in ran.err


def test_a_server_that_has_answered_is_waited_for_when_it_goes_down(project, server, waits):
    def last_words(body):
        server.close()
        return Raw(reply(LIST), headers={"Connection": "close"})

    project.configure(model={"retry_seconds": 100})
    assert project.run(last_words).code == 4 and sum(waits) > 80


@pytest.mark.parametrize("period, code", [("PerMinute", 0), ("PerDay", 4)])
def test_a_quota_for_a_minute_is_waited_out(project, waits, period, code):
    project.configure(model={"retry_seconds": 60})
    details = [{"violations": [{"quotaId": f"Requests{period}PerProject"}]}, {"retryDelay": "37s"}]
    body = {"error": {"message": "You exceeded your current quota", "details": details}}
    assert project.run(Raw(body, 429), "Done.").code == code
    assert waits == ([] if code else [37])


# Refused requests


@pytest.mark.parametrize(
    "complaint",
    [
        "Your credit balance is too low to access the API.",
        "The response was filtered due to the prompt triggering the content management policy.",
        "Invalid schema for function 'read_file'",
        "x is not a valid model ID",
    ],
)
def test_only_an_overflow_compacts(project, server, complaint):
    ran = project.run(*STEPS, error(400, complaint), "Done.")
    assert (ran.code, len(server.requests)) == (4, 5) and complaint in ran.err
    assert not project.events("compaction")
    assert project.run(*STEPS, error(400, "prompt is too long"), "Done.").code == 0
    assert project.events("compaction")


def test_a_call_that_groq_could_not_read_is_asked_for_again(project, server):
    use(project, "groq", "some-model")
    body = {"message": "Failed to call a function.", "code": "tool_use_failed"}
    garbled = Raw({"error": {**body, "failed_generation": "<function=x{"}}, 400)
    assert project.run(*STEPS, garbled, "Done.").code == 0
    assert server.requests[-1] == server.requests[-2] and not project.events("compaction")
    assert project.run(garbled).code == 4 and len(project.events("model_error")) == 5


@pytest.mark.parametrize(
    "body",
    [b"", b'{"choices": [{"mess', b"<html>Sign in</html>", [1], {"choices": "x"}, {"choices": [7]}],
)
def test_a_reply_that_is_no_completion_is_no_crash(project, body):
    ran = project.run(Raw(body), "Done.")
    assert ran.code in (0, 4) and "Traceback" not in ran.err
    assert project.events("model_error", "model_reply")[0].get("message") is None


def test_an_unknown_refusal_is_shown_in_the_providers_words_and_cuts_nothing(
    project, server, stream
):
    use(project, "openrouter", "some/model")
    raw = json.dumps({"error": {"message": "Invalid 'tool_calls[0].id': string too long"}})
    wrapped = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw}}
    ran = project.run(*STEPS, Raw({"error": wrapped}, 400))
    assert (ran.code, len(server.requests)) == (4, 5) and not project.events("compaction")
    assert "Provider returned error: Invalid 'tool_calls[0].id': string too long" in ran.err


@pytest.mark.parametrize("way", ["status", "200", "stream", "envelope"])
@pytest.mark.parametrize(
    "status, words, kind",
    [
        (400, "prompt is too long", "too_long"),
        (400, "Your credit balance is too low", "fatal"),
        (429, "Slow down", "retryable"),
        (429, "insufficient_quota", "fatal"),
    ],
)
def test_a_complaint_is_judged_alike_however_it_comes(project, way, status, words, kind):
    body = {"error": {"message": words, "code": status}}
    wrapped = {"message": "Provider returned error", "metadata": {"raw": json.dumps(body)}}
    complaint = {
        "status": Raw(body, status),
        "200": Raw(body),
        "stream": Stream([chunk(role="assistant", content=""), body]),
        "envelope": Raw({"error": wrapped}, status),
    }[way]
    project.configure(model={"stream": way == "stream"})
    project.run(complaint, "Done.")
    [failure] = project.events("model_error")
    assert (failure["kind"], failure["may_be_billed"]) == (kind, False) and words in failure[
        "error"
    ]


@pytest.mark.parametrize("text, code", [("support the provided 'tool_choice'", 0), ("exist", 4)])
def test_a_demand_that_openrouter_cannot_route_is_dropped(project, server, text, code):
    use(project, "openrouter", "some/model")
    project.task(done_means=["a exists"])
    refusal = error(404, f"No endpoints found that {text}")
    assert project.run("No.", refusal, WRITE, "Done.").code == code
    assert "tool_choice" in server.requests[1] and "tool_choice" not in str(server.requests[2:])


@pytest.mark.parametrize("provider, status, limit", [("openai", 429, 30_000), ("groq", 413, 8_000)])
def test_a_request_over_a_tiers_limit_gets_smaller(project, server, provider, status, limit):
    """Like Groq, this server counts the longest reply as well as the prompt."""
    use(project, provider, "some-model")
    project.configure(model={"max_tokens": 7_500})
    project.write("workspace/a", "word " * 3_000)
    steps = [*(call("read_file", path="a", limit=n) for n in range(1, 10)), "Done."]

    def tier(body):
        asked = len(json.dumps(body)) // 4 + body.get("max_tokens", 0)
        if asked <= limit:
            return steps.pop(0)
        said = f"Request too large on tokens per min (TPM): Limit {limit}, Requested {asked}."
        return error(status, f"{said} See billing.")

    assert project.run(tier).code == 0 and len(project.events("model_error")) == 1
    assert project.cli("replay").code == 0


@pytest.mark.parametrize("written, is_full", [(30, True), (4_096, False)])
def test_a_reply_cut_far_below_its_limit_means_a_full_context(project, server, written, is_full):
    project.write("workspace/a", "word " * 600)
    reads = [call("read_file", path="a", limit=n) for n in range(1, 5)]
    cut = reply(content="The answer i", finish="length", usage=(4_066, written))
    assert project.run(*reads, cut, "Done.").code == 0
    assert len(project.events("compaction")) == is_full and project.cli("replay").code == 0
    assert project.run(cut).code == 4
    reason = project.events()[-1]["reason"]
    assert ("full context" in reason, "max_tokens" in reason) == (is_full, not is_full)
