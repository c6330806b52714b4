"""What is peculiar to one provider or one path. Every server here is scripted."""

import json
import os
import subprocess
import sys

import pytest
from conftest import KEY, ROOT
from scripted import DONE, Raw, Server, Stream, call, chunk, error, reply
from strict_providers import claude_says, gemini_says, use_tool

from harness.files.secrets import Secrets
from harness.formats.config import BudgetConfig, ModelConfig
from harness.models import prices
from harness.models.connection import proxy_for
from harness.runs.backends import create_model

LIST = call("list_files")
THINKING = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
DONE_BLOCK = {"type": "text", "text": "Done."}


def model_for(environment=None, **keys):
    return create_model(ModelConfig(**keys), Secrets(environment or {}), BudgetConfig())


# Which path


@pytest.mark.parametrize(
    "keys, path",
    [
        ({"provider": "openai"}, "Direct"),
        ({"provider": "groq", "name": "x"}, "Direct"),
        ({"provider": "openai", "name": "x", "reasoning_effort": "low"}, "Direct"),
        ({"provider": "openai", "reasoning_effort": "low"}, "ThroughLitellm"),
        ({"provider": "openai", "reasoning_effort": "low", "client": "direct"}, "Direct"),
        ({"provider": "openai", "name": "gpt-5-pro"}, "ThroughLitellm"),
        ({"provider": "openai", "client": "litellm"}, "ThroughLitellm"),
        ({"provider": "anthropic"}, "ThroughLitellm"),
    ],
)
def test_litellm_is_used_only_where_it_is_needed_or_asked_for(keys, path):
    assert type(model_for(**keys)).__name__ == path


def test_the_direct_path_never_imports_litellm(project, server):
    server.play(LIST, "Done.")
    project.configure(model={"name": "gpt-4o-mini"}, budget={"max_cost_usd": 1})
    argv = [sys.executable, "-X", "importtime", ROOT / "agent.py", "run", "task.md"]
    done = subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.stdout == "Done.\n" and " httpx\n" in done.stderr
    assert not any(f" {name}\n" in done.stderr for name in ("litellm", "openai", "click"))


@pytest.mark.parametrize(
    "keys, said",
    [
        ({"provider": "anthropic", "client": "direct"}, "only litellm can reach"),
        ({"api_base": "localhost:1/v1"}, "must start with http"),
        ({"api_base": "http://[oops/v1"}, "is no address"),
        ({"provider": "lm_studio", "api_base": None}, "set model.api_base"),
        ({"provider": "groq", "api_base": None}, "needs GROQ_API_KEY"),
        ({"provider": "ollama", "api_base": "localhost:port"}, "is no address for Ollama"),
    ],
)
def test_a_bad_setting_is_bad_input(project, server, keys, said):
    project.configure(model=keys)
    ran = project.run()
    assert ran.code == 2 and said in ran.err and not server.requests


def test_a_key_with_a_stray_character_is_bad_input(project):
    project.write(".env", f"OPENAI_API_KEY={KEY}…")
    ran = project.run()
    assert ran.code == 2 and "copy it again" in ran.err and KEY not in ran.err


def test_only_what_litellm_cannot_be_given_goes_into_the_environment(project, server):
    project.configure(model={"client": "litellm"})
    project.write(".env", f"OPENAI_API_KEY={KEY}\nOPENAI_RARE_SECRET=short")
    ran = project.run(lambda body: f"{KEY in str(os.environ)} {os.environ['OPENAI_RARE_SECRET']}")
    assert ran.out == "False short\n" and "OPENAI_RARE_SECRET" not in os.environ


def test_the_environments_proxy_serves_other_hosts(project, server, monkeypatch):
    """The scripted server plays the proxy, so the name is never looked up."""
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "[::1],fd00::/8,exempt.invalid")
    project.configure(model={"api_base": "http://model.invalid/v1"})
    assert project.run().out == "Done.\n"
    assert server.paths == ["http://model.invalid/v1/chat/completions"]
    assert proxy_for("http://api.exempt.invalid:8000/v1") is None


@pytest.mark.parametrize(
    "name, value",
    [
        ("ALL_PROXY", "socks5://{}"),
        ("http_proxy", "http://{}"),
        ("no_proxy", "[::1]"),
        ("no_proxy", "fd00::/8"),
    ],
)
def test_a_server_on_loopback_needs_no_proxy(project, server, monkeypatch, name, value):
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(name, value.format(server.url.split("/")[2]))
    assert project.run().out == "Done.\n" and server.paths == ["/v1/chat/completions"]


@pytest.mark.parametrize("setting", ["SSL_CERT_FILE", "SSL_VERIFY", None])
def test_a_private_certificate_is_trusted_only_if_it_is_named(project, monkeypatch, setting):
    key, certificate = project.root / "key.pem", project.root / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test"
    make += f" -addext subjectAltName=IP:127.0.0.1 -keyout {key} -out {certificate}"
    subprocess.run(make.split(), check=True, capture_output=True)
    secure = Server(tls=(certificate, key))
    project.configure(model={"api_base": secure.url})
    if setting:
        monkeypatch.setenv(setting, str(certificate))
    try:
        ran = project.run()
    finally:
        secure.close()
    if setting:
        assert ran.out == "Done.\n"
    else:
        assert "CERTIFICATE_VERIFY_FAILED" in ran.err and len(project.events("model_error")) == 1


def test_a_missing_certificate_file_is_bad_input(project, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "nowhere.pem")
    ran = project.run()
    assert ran.code == 2 and "certificate settings" in ran.err


def test_optional_arguments_stay_optional_on_the_responses_api(project, server, stream):
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    said = {"type": "message", "id": "m", "role": "assistant", "content": [text]}
    whole = {"id": "r", "object": "response", "created_at": 1, "model": "m", "status": "completed"}
    whole |= {
        "output": [said],
        "usage": {"input_tokens": 9, "output_tokens": 2, "total_tokens": 11},
    }
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    events = [{"type": "response.output_text.delta", "delta": "Done.", **place}]
    events.append({"type": "response.completed", "response": whole})
    project.configure(model={"name": "gpt-5.4-mini", "reasoning_effort": "low"})
    ran = project.run(Stream(events) if stream else Raw(whole), flags=["--json"])
    assert (ran.json["answer"], ran.json["usage"]["tokens"]) == ("Done.", 11)
    assert server.paths == ["/v1/responses"]
    assert {tool["strict"] for tool in server.requests[0]["tools"]} == {False}


# Streams on the direct path


@pytest.mark.parametrize("index", [{}, {"index": 0}], ids=["no index", "one index"])
def test_a_new_id_starts_a_new_call(project, server, index):
    project.configure(model={"stream": True})
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    parts = [
        {"id": "a", "function": {"name": "list_", "arguments": "{"}, **signed},
        {"function": {"name": "files", "arguments": "}"}},
        {"id": "b", "function": {"name": "list_files", "arguments": {"path": "."}}},
    ]
    pieces = [chunk(tool_calls=[index | part]) for part in parts]
    last = {**chunk("stop"), "x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 2}}}
    assert project.run(Stream([*pieces, last, DONE]), "Done.").code == 0
    assert project.statuses() == ["ok", "ok"] and project.events("model_reply")[0]["tokens"] == 11
    assert server.requests[1]["messages"][2]["tool_calls"][0].items() >= signed.items()


def test_streamed_reasoning_details_are_joined(project, server):
    project.configure(model={"stream": True})
    block = {"type": "reasoning.text", "index": 0}
    parts = [{"text": "Let me "}, {"text": "look."}, {"signature": "c2ln"}]
    pieces = [chunk(reasoning_details=[block | part]) for part in parts]
    project.run(Stream([*pieces, chunk("tool_calls", tool_calls=[LIST]), DONE]), "Done.")
    whole = block | {"text": "Let me look.", "signature": "c2ln"}
    assert server.requests[1]["messages"][2]["reasoning_details"] == [whole]


@pytest.mark.parametrize("code, outcome", [(502, 0), (402, 4)])
def test_an_error_inside_a_200_is_judged_by_its_own_code(project, code, outcome):
    body = reply(content="Half an", finish="error")
    body["choices"][0]["error"] = {"code": code, "message": "upstream trouble"}
    ran = project.run(Raw(body), "Done.")
    assert ran.code == outcome and "upstream trouble" in ran.err


def test_a_long_complaint_is_redacted_before_it_is_cut(project):
    ran = project.run(error(401, "x" * 585 + KEY + "y" * 9_000))
    assert KEY[:8] not in ran.err and len(ran.err) < 2_000


# Prices


def test_an_entry_that_is_read_alone_equals_the_tables():
    table = json.loads(prices._file().read_bytes())
    keys = [*list(table)[1::200], "claude-sonnet-latest"]
    assert [prices._look_up(key) for key in keys] == [table[key] for key in keys]
    assert prices._look_up("input_cost_per_token") == prices.entry("groq", "gpt-4o-mini") == {}


def test_a_price_is_found_however_the_table_is_laid_out(tmp_path, monkeypatch):
    table = {"tiers": {"litellm_provider": "x", "n": 1}, "b": {"alias_of": "a", "tiers": {"n": 2}}}
    monkeypatch.setattr(prices, "_file", lambda: tmp_path / "prices.json")
    for layout in ({"separators": (",", ":")}, {"indent": "\t"}):
        prices._file().write_text(json.dumps(table, **layout))
        assert prices._look_up.__wrapped__("tiers") == table["tiers"]


def test_a_long_prompt_costs_the_higher_rate():
    listing = {prices.INPUT: 1, prices.OUTPUT: 2, f"{prices.INPUT}_above_2k_tokens": 3}
    assert [prices.cost(listing, tokens, 1, {}) for tokens in (2_000, 2_001)] == [2_002, 6_005]


# Ollama


@pytest.mark.parametrize(
    "host, address",
    [
        (None, "http://localhost:11434"),
        ("box", "http://box:11434"),
        ("0.0.0.0:99", "http://127.0.0.1:99"),
        (":99", "http://127.0.0.1:99"),
        ("::", "http://[::1]:11434"),
        ("https://box/ollama/", "https://box/ollama"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, address):
    environment = {"OLLAMA_HOST": host or ""}
    assert model_for(environment, provider="ollama", name="x").address == address
    chosen = model_for(environment, provider="ollama", name="x", api_base="http://own:1/v1")
    assert chosen.address == "http://own:1"


def test_a_failure_in_ollamas_stream_is_no_answer(project, server, monkeypatch):
    def lines(*objects):
        pieces = [json.dumps(one).encode() + b"\n" for one in objects]
        return Stream(pieces, content_type="application/x-ndjson")

    monkeypatch.setenv("OLLAMA_HOST", server.url.removesuffix("/v1"))
    project.configure(model={"provider": "ollama", "api_base": None, "stream": True})
    start = {"message": {"content": "Who"}}
    end = {"message": {"content": "le."}, "done": True, "prompt_eval_count": 9, "eval_count": 2}
    steps = error(404), lines(start, {"error": "it broke"}), lines(start), lines(start, end)
    ran = project.run(*steps, flags=["--json"])
    assert (ran.json["answer"], ran.json["usage"]["tokens"]) == ("Whole.", 11)
    assert server.paths == ["/api/show", *["/api/chat"] * 3]
    assert server.requests[1]["truncate"] is False


# Claude


@pytest.fixture
def claude(project, server):
    model = {"provider": "anthropic", "name": "claude-haiku-4-5", "api_base": server.url[:-3]}
    project.configure(model=model)


def test_claude_gets_cache_marks_and_its_signed_thinking_back(project, server, claude, stream):
    steps = claude_says(THINKING, use_tool()), claude_says(DONE_BLOCK)
    usage = project.run(*steps, flags=["--json"]).json["usage"]
    sent = server.requests[1]
    assert "cache_control" in sent["system"][-1] and "cache_control" in str(sent["messages"][-1])
    assert sent["messages"][1]["content"][0] == THINKING
    assert (usage["tokens"], usage["cost_usd"]) == (2030, pytest.approx(2 * (10 + 100 + 25) / 1e6))


@pytest.mark.parametrize("stop, requests", [("refusal", 1), ("schema_enforcement_failed", 3)])
def test_a_call_inside_claudes_bad_ending_does_not_run(
    project, server, claude, stream, stop, requests
):
    ran = project.run(claude_says(use_tool(), stop=stop))
    assert (ran.code, len(server.requests)) == (4, requests) and not project.events("tool_call")


def test_claudes_broken_stream_is_no_answer(project, claude):
    project.configure(model={"stream": True})
    half = claude_says({"type": "text", "text": "Half"}, cut_after=3)
    assert project.run(half, claude_says(DONE_BLOCK)).out == "Done.\n"


def test_claudes_empty_end_turn_gets_a_nudge(project, server, claude, stream):
    assert project.run(claude_says(use_tool()), claude_says(), claude_says(DONE_BLOCK)).code == 0
    assert "Your reply was empty" in str(server.requests[2]["messages"][-1])


def test_claudes_thinking_is_not_sent_after_a_compaction(project, server, claude):
    project.configure(model={"context_tokens": 8_000})
    project.write("workspace/a", "word " * 1_000)
    reads = [use_tool("read_file", f"toolu_{n}", path="a", limit=n) for n in range(1, 5)]
    steps = [claude_says(THINKING, read) for read in reads]
    assert project.run(*steps, claude_says(DONE_BLOCK)).code == 0
    after = next(str(r) for r in server.requests if "removed to save space" in str(r))
    assert "'thinking'" not in after and "'thinking'" in str(server.requests[1])


def test_thinking_that_claude_no_longer_accepts_is_left_out(project, server, claude):
    refusal = error(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
    steps = claude_says(THINKING, use_tool()), refusal, claude_says(DONE_BLOCK)
    assert project.run(*steps).code == 0 and "'thinking'" not in str(server.requests[2])


def test_later_thinking_goes_back_after_litellm_has_reordered_some(project, server, claude, stream):
    second = THINKING | {"signature": "second"}
    later = THINKING | {"signature": "later"}
    woven = claude_says(THINKING, use_tool(), second, use_tool(id="toolu_2"))
    refusal = error(400, "messages.1.content.1: `thinking` blocks cannot be modified")
    steps = woven, refusal, claude_says(later, use_tool(id="toolu_3")), claude_says(DONE_BLOCK)
    assert project.run(*steps).code == 0 and project.cli("replay").code == 0
    assert server.requests[1]["messages"][1]["content"][:2] == [THINKING, second]
    assert "second" not in str(server.requests[3]["messages"])
    assert server.requests[3]["messages"][3]["content"][0] == later


@pytest.mark.parametrize("name", ["claude-haiku-4-5", "claude-sonnet-5-5"])
def test_claude_is_never_forced_to_call(project, server, claude, name):
    project.configure(model={"name": name})
    project.task(done_means=["a exists"])
    ran = project.run(claude_says(DONE_BLOCK))
    assert ran.code == 1 and len(server.requests) == 4 and not project.events("model_error")
    assert not any("tool_choice" in request for request in server.requests)


@pytest.mark.parametrize("events_before, code", [(1, 0), (3, 3)])
def test_an_overload_before_any_output_costs_nothing(project, claude, waits, events_before, code):
    project.configure(model={"stream": True, "name": "claude-sonnet-4-5", "retry_seconds": 600})
    project.configure(budget={"max_cost_usd": 0.5})
    busy = claude_says(DONE_BLOCK, cut_after=events_before)({"stream": True})
    busy.pieces.append({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    ran = project.run(*[busy] * 6, claude_says(DONE_BLOCK))
    assert ran.code == code and "Busy" in ran.err


@pytest.mark.parametrize("detail, code", [("enforced_spend_limit_reached", 4), (None, 0)])
def test_a_spend_limit_ends_the_run(project, claude, stream, detail, code):
    said = {"type": "rate_limit_error", "message": "No more.", "details": {"error_code": detail}}
    ran = project.run(Raw({"type": "error", "error": said}, 429), claude_says(DONE_BLOCK))
    assert ran.code == code and "No more. (status 429)" in ran.err


@pytest.mark.parametrize("cap, budget", [(1, 4_096), (0.02, 2_048), (0.008, None)])
def test_claudes_thinking_fits_what_a_dollar_cap_leaves(project, server, claude, cap, budget):
    project.configure(model={"reasoning_effort": "high"}, budget={"max_cost_usd": cap})
    assert project.run(claude_says(DONE_BLOCK)).code == 0
    sent = server.requests[0]
    assert sent.get("thinking", {}).get("budget_tokens") == budget
    assert (budget or 0) < sent["max_tokens"]


def test_an_alias_has_the_price_of_its_model(project, claude):
    project.configure(model={"name": "claude-sonnet-latest"}, budget={"max_cost_usd": 5})
    ran = project.run(claude_says(DONE_BLOCK), flags=["--json"])
    assert ran.code == 0 and ran.json["usage"]["cost_usd"] > 0


# Gemini


@pytest.fixture
def gemini(project, server):
    project.configure(model={"provider": "auto", "name": None, "api_base": None})
    project.write(".env", f"GEMINI_API_KEY={KEY}\nGEMINI_API_BASE={server.url}")


def test_gemini_gets_its_thought_signature_back(project, server, gemini, stream):
    use = {"functionCall": {"name": "list_files", "args": {}}, "thoughtSignature": "c2ln"}
    steps = gemini_says(server, use), gemini_says(server, {"text": "Done."})
    ran = project.run(*steps, flags=["--json"])
    assert (ran.json["answer"], ran.json["usage"]["tokens"]) == ("Done.", 30)
    assert server.requests[1]["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"


def test_geminis_reply_without_a_candidate_is_counted(project, server, gemini):
    steps = gemini_says(server, finish=None), gemini_says(server, {"text": "Done."})
    assert project.run(*steps, flags=["--json"]).json["usage"]["tokens"] == 30


@pytest.mark.parametrize("parts", [[], [{"text": "Half an"}]])
def test_geminis_malformed_call_is_counted_and_is_no_answer(project, server, gemini, stream, parts):
    project.configure(budget={"max_total_tokens": 10_000})
    ran = project.run(gemini_says(server, *parts, finish="MALFORMED_FUNCTION_CALL", thinks=True))
    assert (ran.code, ran.out) == (3, "") and 5_000 < sum(map(sum, server.billed)) <= 10_000


def test_geminis_quota_for_a_minute_is_waited_out(project, server, gemini, stream, waits):
    details = [{"violations": [{"quotaId": "RequestsPerMinute"}]}, {"retryDelay": "3s"}]
    body = {"error": {"message": "You exceeded your current quota", "details": details}}
    assert project.run(Raw(body, 429), gemini_says(server, {"text": "Done."})).code == 0
    assert waits == [3]


@pytest.mark.parametrize("provider", ["OPENAI", "OPENROUTER"])
def test_the_default_models_of_auto_make_a_tool_call(project, server, provider):
    project.write("harness.yaml", "model: {provider: auto}")
    project.write(".env", f"{provider}_API_KEY={KEY}\n{provider}_API_BASE={server.url}")
    ran = project.run(LIST, "Done.")
    assert (ran.code, project.statuses()) == (0, ["ok"]) and "provider: auto" in ran.err


# Others, which litellm translates


@pytest.mark.parametrize("provider", ["azure", "together_ai"])
def test_a_call_makes_the_round_trip_through_litellms_translation(
    project, server, stream, provider
):
    project.configure(model={"provider": provider, "name": "some-model"})
    project.write(".env", f"{provider.upper()}_API_KEY={KEY}")
    ran = project.run(LIST, "Done.", flags=["--json"])
    assert (ran.json["answer"], project.statuses()) == ("Done.", ["ok"])
    assert ran.json["usage"]["tokens"] == sum(map(sum, server.billed))
