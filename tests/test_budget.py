"""Budgets, the wall limit and long runs."""

import json
import random
import time
import tracemalloc

import pytest
from scripted import Raw, call, error, protocol_fault, reply

from harness.approval import Answer, Person
from harness.cli import launch
from harness.deadline import Clock
from harness.model import Reply
from harness.models import compaction
from harness.models.direct import Direct
from harness.models.transcript import STUB, Transcript

PRICE = {"input_per_million": 10, "output_per_million": 30}
LIST = call("list_files")


def varied(server):
    return lambda body: call("read_file", path=f"file-{len(server.requests)}")


def test_the_tool_limit_holds_within_one_batch(project):
    project.configure(budget={"max_tool_calls": 5})
    ran = project.run([call("write_file", path=f"{n}", content="x") for n in range(200)])
    assert (ran.code, len(list(project.workspace.iterdir()))) == (3, 5)
    assert ran.err.count("warning: budget: 4 of max_tool_calls = 5") == 1
    project.run([call("read_file", path="0") for _ in range(200)])
    assert project.statuses() == ["ok"] * 5


@pytest.mark.parametrize("limit, code", [(0, 3), (2, 3), (3, 0)])
def test_the_call_limit_counts_summarize_too(project, server, limit, code):
    project.configure(budget={"max_llm_calls": limit})
    assert project.run(call("summarize", text="x"), "Short.", "Done.").code == code
    assert len(server.requests) == limit


def greedy(step):
    """A provider at its worst: a token for every two bytes, and every reply as long as allowed."""

    def answer(body):
        prompt = len(json.dumps([body["messages"], body.get("tools")])) // 2
        made = step(body)
        usage = (prompt, body["max_tokens"])
        return reply(content=made, usage=usage) if made == "Ok." else reply(*made, usage=usage)

    return answer


@pytest.mark.parametrize("cap", [5_000, 9_000, 23_456, 70_000])
@pytest.mark.parametrize("limit", ["max_total_tokens", "max_cost_usd"])
def test_a_cap_is_never_passed_even_by_parallel_calls(project, server, limit, cap):
    def step(body):
        batch = [call("summarize", text=f"{len(server.requests)} {n}") for n in range(8)]
        return batch if body.get("tools") else "Ok."

    amount = cap if limit == "max_total_tokens" else cap * 20 / 1e6
    project.configure(model={"price": PRICE, "max_tokens": 2_000}, budget={limit: amount})
    ran = project.run(greedy(step), flags=["--json"])
    tokens = sum(map(sum, server.billed))
    dollars = sum(prompt * 10 + completion * 30 for prompt, completion in server.billed) / 1e6
    assert (ran.code, ran.json["usage"]["tokens"]) == (3, tokens)
    assert ran.json["usage"]["cost_usd"] == pytest.approx(dollars)
    assert amount / 2 < (tokens if limit == "max_total_tokens" else dollars) <= amount
    assert project.cli("replay").code == 0


def test_a_reply_cut_by_a_shrunk_allowance_is_a_spent_budget(project, server):
    project.configure(budget={"max_total_tokens": 5_000})
    assert project.run(reply(content="Half an ans", finish="length")).code == 3
    assert server.requests[0]["max_tokens"] < 4_096


def test_a_dollar_cap_needs_a_price(project, server):
    project.configure(budget={"max_cost_usd": 0.01})
    ran = project.run()
    assert ran.code == 2 and "price of openai/scripted is unknown" in ran.err
    assert project.run(flags=["--dry-run", "--model", "ollama/any"]).code == 0
    project.configure(model={"price": dict.fromkeys(PRICE, 0)})
    free = project.run(reply(LIST, usage=(10**6, 1)), "Done.", flags=["--json"])
    assert (free.code, free.json["usage"]["cost_usd"]) == (0, 0)


def test_a_reply_without_usage_is_unknown_and_stops_a_capped_run(project, server):
    project.configure(model={"price": PRICE})
    steps = LIST, Raw(reply(call("list_files", path="."))), "Done."
    ran = project.run(*steps, flags=["--json"])
    assert (ran.code, ran.json["usage"]["cost_usd"]) == (0, None)
    project.configure(budget={"max_cost_usd": 100})
    ran = project.run(*steps)
    assert ran.code == 3 and "cost is unknown" in ran.err and len(server.requests) == 5


def test_replies_without_usage_still_use_up_a_token_cap(project, server):
    project.configure(budget={"max_total_tokens": 20_000})
    assert project.run(lambda body: Raw(reply(varied(server)(body)))).code == 3
    assert len(server.requests) <= 3


def test_a_provider_that_ignores_the_allowance_ends_the_run_at_once(project, server):
    project.configure(budget={"max_total_tokens": 20_000})
    assert project.run(reply(LIST, usage=(100, 10**6))).code == 3
    assert len(server.requests) == 1 and not project.events("tool_started")


@pytest.mark.parametrize("slow", ["hang", "trickle", "back-off", "command", "tool", "check"])
def test_the_wall_limit_ends_whatever_is_slow(project, server, slow):
    project.run()  # the first request of a process is slow to set up
    source = "NAME = DESCRIPTION = 'nap'\nPARAMETERS = {}\nimport time\n"
    project.write("tools/nap.py", source + "def execute(): time.sleep(4)")
    project.configure(budget={"max_wall_seconds": 2}, tools={"nap": None, "run_shell": None})
    project.task(done_means=["`sleep 600` passes"])
    step = {
        "hang": server.hang,
        "trickle": Raw({}, drip=0.2),
        "back-off": error(429, retry_after="3600"),
        "command": call("run_shell", command="sleep 600"),
        "tool": call("nap"),
        "check": lambda body: (server.closing.wait(1.7), "Done.")[1],
    }[slow]
    ran = project.run(step)
    assert ran.code == 3 and "max_wall_seconds = 2 is spent" in project.report()
    assert len(server.requests) == 2 and not project.events("tool_result")


@pytest.mark.parametrize("question", ["approval", "memory"])
def test_waiting_for_a_person_is_not_charged(project, monkeypatch, question):
    """The person takes an hour, by a clock that the test moves on."""
    real_clock, hours = time.monotonic, []

    class Slow(Person):
        is_present = True

        def ask(self, question):
            hours.append(1)
            return Answer("yes")

    monkeypatch.setattr(launch, "person_for", lambda *flags: Slow())
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + 3_600 * len(hours))
    project.configure(policy={"require_approval": ["list_files"]})
    steps = [LIST, "Done."] if question == "approval" else ["Done.\nMEMORY: a note"]
    assert project.run(*steps, flags=[]).code == 0
    assert hours == [1] and project.events()[-1]["elapsed"] < 3_600


def test_a_paused_clock_goes_on_where_it_stopped(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    clock = Clock(already_spent=5)
    with clock.paused(), clock.paused():
        now[0] += 3_600
        assert clock.elapsed() == 5
    now[0] += 2
    assert clock.elapsed() == 7


def reading(project, server, steps):
    project.task("The one task.", allowed_tools=["read_file"])
    project.write("workspace/a", "\n".join(f"line {n} " + "x" * 400 for n in range(2 * steps)))
    lines = iter(range(1, 2 * steps, 2))

    def step(body):
        line = next(lines, None)
        pair = [call("read_file", path="a", offset=(line or 0) + n, limit=1) for n in (0, 1)]
        return pair if line else "Done."

    return step


def test_compaction_is_rare_and_keeps_the_task_and_the_prefix(project, server):
    project.configure(model={"context_tokens": 8_000})
    assert project.run(reading(project, server, 60)).code == 0
    sent = [request["messages"] for request in server.requests]
    assert all(messages[1]["content"].startswith("The one task.") for messages in sent)
    assert max(prompt for prompt, _ in server.billed) + server.requests[0]["max_tokens"] < 8_000
    breaks = sum(b[: len(a)] != a for a, b in zip(sent, sent[1:], strict=False))
    assert 3 <= breaks == len(project.events("compaction")) <= 10
    assert project.cli("replay").code == 0


def test_compaction_at_every_cut_keeps_whole_pairs(project, server):
    project.run(reading(project, server, 8))
    events = [event for event in project.events() if "conversation" in event]
    for room in range(0, 12_000, 53):
        history = Transcript()
        for event in events[:-2]:
            history.apply(event)
        if cut := compaction.plan(history, room, random.Random(room).randint(0, room)):
            history.apply({"type": "compaction", **cut})
        assert protocol_fault(history.view()) is None
        assert history.view()[1]["content"].startswith("The one task.")
        assert history.size() <= max(room, 2_500)


def test_old_results_become_stubs_before_any_step_is_dropped(project, server):
    project.configure(model={"context_tokens": 8_000})
    project.write("workspace/a", "word " * 600)
    steps = [
        reply(call("read_file", path="a", limit=n), content=f"Step {n}.") for n in range(1, 13)
    ]
    assert project.run(call("read_file", path="../" + "far/" * 30), *steps, "Done.").code == 0
    last, results = server.requests[-1]["messages"], server.results()
    assert [m["content"] for m in last if m["role"] == "assistant"][1:] == [
        f"Step {n}." for n in range(1, 13)
    ]
    assert results[:2] == [f"Error (refused): {STUB}", STUB] and "word " * 500 in results[-1]
    assert {event["start"] for event in project.events("compaction")} == {0}
    assert project.cli("replay").code == 0


def test_a_resume_keeps_the_compaction(project, server):
    project.configure(model={"context_tokens": 8_000}, budget={"max_llm_calls": 50})
    assert project.run(reading(project, server, 60)).code == 3
    before, cuts = server.requests[-1]["messages"], project.events("compaction")
    assert cuts[-1]["start"] > 0 and STUB in server.results()
    project.configure(model={"context_tokens": 100_000}, budget={"max_llm_calls": 51})
    project.cli("resume")
    assert server.requests[-1]["messages"][: len(before)] == before
    assert len(server.requests) == 51 and project.events("compaction") == cuts


def test_the_view_that_is_kept_up_equals_one_that_is_built_afresh(project, server):
    project.configure(model={"context_tokens": 8_000, "parallel_tool_calls": False})
    step = reading(project, server, 60)
    project.task("The one task.", allowed_tools=["read_file"], done_means=["b exists"])
    project.run(step)
    kept_up, events = Transcript(), [event for event in project.events() if "conversation" in event]
    assert len(project.events("turn")) == 4 and project.events("compaction")
    for count, event in enumerate(events, 1):
        kept_up.apply(event)
        transcript = kept_up
        if event["type"] == "model_request":
            afresh = Transcript()
            for past in events[:count]:
                afresh.apply(past)
            assert transcript.view() == afresh.view()


def test_one_huge_result_is_cut_to_fit(project, server):
    project.configure(model={"context_tokens": 3_000})
    project.write("workspace/a", "word " * 3_000)
    assert project.run(call("read_file", path="a"), "Done.").code == 0
    assert "characters cut" in server.results()[0] and server.billed[1][0] < 3_000 - 750


def test_a_task_that_cannot_fit_is_a_clear_stop(project, server):
    project.configure(model={"context_tokens": 2_000})
    project.task("word " * 5_000)
    ran = project.run()
    assert ran.code == 4 and "context_tokens" in ran.err and not server.requests


@pytest.mark.parametrize(
    "wording, context", [("This model's maximum context length is 8 tokens", None), ("nope", 4_500)]
)
def test_an_overflow_is_never_resent_unchanged(project, server, wording, context):
    project.configure(model={"context_tokens": context})
    step = reading(project, server, 20)
    ran = project.run(lambda body: error(400, wording) if len(str(body)) > 9_000 else step(body))
    assert ran.code == 0 and project.events("model_error")
    assert len({str(request) for request in server.requests}) == len(server.requests)
    assert server.requests[-1]["messages"][1]["content"].startswith("The one task.")


@pytest.mark.parametrize("usage, warnings", [((2_048, 5), 1), (None, 0)])
def test_a_prompt_size_that_stops_growing_is_a_warning(project, usage, warnings):
    steps = [reply(call("read_file", path=f"{n}"), usage=usage) for n in range(4)]
    assert project.run(*steps, "Done.").err.count("model.context_tokens") == warnings


def test_journal_and_memory_grow_linearly_over_2000_steps(project, monkeypatch):
    """The model is stood in for here, since only our own growth is in question."""
    marks, steps = {}, iter(range(10**6))

    def complete(self, request, on_text):
        step = next(steps)
        if step % 1_000 == 0:
            marks[step] = project.journal.stat().st_size, tracemalloc.get_traced_memory()[0]
        calls = [call("read_file", path=f"{step:05}")] * (step < 2_000)
        return Reply({"content": "Done.", "tool_calls": calls}, "stop", 100 + step % 2, 1)

    project.configure(model={"context_tokens": 8_000})
    project.configure(budget={"max_llm_calls": "unlimited", "max_tool_calls": "unlimited"})
    project.run()
    monkeypatch.setattr(Direct, "complete", complete)
    tracemalloc.start()
    ran = project.run()
    tracemalloc.stop()
    assert ran.code == 0 and len(project.report()) < 20_000
    for start, middle, end in zip(*marks.values(), strict=True):
        assert end - middle < 1.25 * (middle - start)
