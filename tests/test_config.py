"""harness.yaml, policy files, .env and the choice of model."""

import os
import subprocess
import sys

import pytest
from conftest import KEY, ROOT
from scripted import call

from harness.formats.config import ModelConfig

ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 25)
)


@pytest.mark.parametrize(
    "text, message",
    [
        ("polcy: {}", "harness.yaml:1: polcy: unknown key 'polcy'; did you mean 'policy'?"),
        ("\nbudget:\n  max_llm_call: 5", "harness.yaml:3: budget.max_llm_call: unknown key"),
        ("budget:\n  max_llm_calls: many", "harness.yaml:2: budget.max_llm_calls: Input should"),
        ("budget: {max_llm_calls: true}", "expected a number"),
        ("budget: {max_cost_usd: .nan}", "finite"),
        ("budget: {max_tool_calls: -1}", "greater than or equal to 0"),
        ("budget: 5", "expected `key: value` lines"),
        ("tools: {run_shell: {risk: hihg}}", "did you mean 'high'?"),
        ("tools: {reed_file: {}}", "did you mean 'read_file'?"),
        ("policy: {block: run_shell}", "policy.block: Input should be a valid list"),
        ("policy: {block: [run_shel]}", "did you mean 'run_shell'?"),
        ("policy: {block: ['*']}", "one whole name"),
        ("policy:\n  block:\n  - run_shell write_file", "one whole name"),
        ("policy: {require_approval: [Write_File]}", "did you mean 'write_file'?"),
        ("policy: {rules: [{tool: run_shel, action: deny}]}", "did you mean 'run_shell'?"),
        ("policy: {rules: [{tool: run_shell, action: alow}]}", "did you mean 'allow'?"),
        ("policy: {rules: [{tool: run_shell, action: allow, comand: ls}]}", "mean 'command'?"),
        ("policy: {rules: [{tool: run_shell, action: allow, command: }]}", "is blank"),
        ("policy: {rules: [{tool: run_shell, action: deny, command: 'rm *'}]}", "no pattern"),
        ("policy: {rules: [{tool: run_shell, action: deny, path: x}]}", "has no `path`"),
        ("policy:\n  block: [a]\n  block: [b]", "harness.yaml:3: 'block' is given twice"),
        ("policy: {file: missing.yaml}", "missing.yaml: No such file"),
        ("policy: {sandbox: requried}", "did you mean 'required'?"),
        ("policy: {workspace_root: logs/w}", "which no tool may change"),
        ("model: {provider: opnai, name: x}", "did you mean 'openai'?"),
        ("model: {provider: ｏｐｅｎａｉ, name: x}", "did you mean 'openai'?"),
        ("model: {provider: ollama}", "needs a name"),
        ("model:\n\tname: x", "harness.yaml:2: not valid YAML"),
        ("- a", "expected lines of the form"),
        pytest.param("a: " + "[" * 5_000, "nested deeper", id="deep"),
        pytest.param(ALIAS_BOMB, "more than 20,000 values", id="aliases"),
    ],
)
def test_a_bad_config_exits_2_and_names_the_place(project, text, message):
    project.write("harness.yaml", text)
    ran = project.run(flags=["--dry-run"])
    assert ran.code == 2 and message in ran.err


@pytest.mark.parametrize(
    "text, line",
    [
        ("", "max_llm_calls: 100"),
        ("budget:\n  max_llm_calls:\nmemory:\n", "max_llm_calls: 100"),
        ("budget: {max_llm_calls: unlimited}", "max_llm_calls: unlimited"),
        ("\ufeffbudget:\r\n  max_total_tokens: 1_000\r\n", "max_total_tokens: 1000"),
        ("budget: {max_cost_usd: 1e-2}", "max_cost_usd: 0.01"),
        ("budget:\n  max_tool_calls:\xa07", "max_tool_calls: 7"),
        ("policy: {sandbox: off}", "Sandbox: off"),
        ("policy: {block: [send_email, delete_file]}", "write_file: ask"),
        ("tools: {read_file: {risk: High}}", "read_file: ask"),
        ("tools: {run_shell: }", "run_shell: ask (risk is high)"),
        ("tools:\n  # read_file:\n", "Tools: none"),
    ],
)
def test_a_good_config_is_read_as_meant(project, text, line):
    project.write("harness.yaml", text)
    ran = project.run(flags=["--dry-run"])
    assert ran.code == 0 and line in ran.out


def test_model_and_place_keys_have_an_effect(project, server):
    project.configure(
        model={"name": "gpt-4.1-mini", "temperature": 0.2, "max_tokens": 77},
        tools={"read_file": {"description": "Mine."}},
        reports={"output_dir": "out"},
        logging={"dir": "journals"},
    )
    result = project.run(flags=["--json"]).json
    sent = server.requests[0]
    assert (sent["temperature"], sent["max_tokens"]) == (0.2, 77)
    assert [tool["function"]["description"] for tool in sent["tools"]] == ["Mine."]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert (project.root / "out" / f"{result['run']}.md").exists()
    assert (project.root / "journals" / result["run"] / "journal.jsonl").exists()
    [(prompt, completion)] = server.billed
    assert result["usage"]["cost_usd"] == pytest.approx((prompt * 0.4 + completion * 1.6) / 1e6)


def test_reasoning_effort_reaches_the_provider(project, server):
    project.configure(model={"name": "gpt-5", "reasoning_effort": "low"})
    assert project.run().code == 0
    assert server.requests[0]["reasoning_effort"] == "low"


@pytest.mark.parametrize(
    "keys, model",
    [
        ([], "local/HuggingFaceTB/SmolLM3-3B"),
        (["OPENROUTER"], "openrouter/"),
        (["OPENROUTER", "GEMINI"], "gemini/"),
        (["GEMINI", "ANTHROPIC"], "anthropic/"),
        (["ANTHROPIC", "OPENAI"], "openai/"),
    ],
)
def test_auto_takes_the_first_provider_with_a_key(project, keys, model):
    project.write("harness.yaml", "model: {provider: auto}")
    lines = [(ROOT / ".env.example").read_text(), *(f'export {key}_API_KEY = "x"' for key in keys)]
    project.write(".env", "\ufeff" + "\r\n".join(lines))
    assert f"Model: {model}" in project.run(flags=["--dry-run"]).out


def test_a_missing_key_warns_a_dry_run_and_stops_a_real_one(project):
    project.write("harness.yaml", "model: anthropic/claude-haiku-4-5")
    dry, real = project.run(flags=["--dry-run"]), project.run()
    assert (dry.code, real.code) == (0, 2)
    assert "warning" in dry.err and "ANTHROPIC_API_KEY" in dry.err and "ANTHROPIC_" in real.err


def test_a_bad_env_line_is_named_but_not_shown(project):
    project.write(".env", f"A=1\n\nOPENAI_API_KEY: {KEY}\n")
    ran = project.run()
    assert ran.code == 2 and ".env:3: expected NAME=value" in ran.err and KEY not in ran.err


def test_env_values_stay_out_of_this_process(project):
    project.write(".env", f"OPENAI_API_KEY={KEY}\nAPP_DB=real\n")
    assert project.run(call("list_files"), "Done.").code == 0
    assert not {"OPENAI_API_KEY", "APP_DB"} & os.environ.keys()


def test_another_provider_never_inherits_an_address_or_a_price():
    price = {"input_per_million": 1, "output_per_million": 1}
    mine = ModelConfig(provider="openai", name="a", api_base="http://mine", price=price)
    sibling, stranger = (
        mine.switched_to(ModelConfig.model_validate(spec)) for spec in ("openai/b", "gemini/c")
    )
    assert (sibling.api_base, sibling.price) == ("http://mine", None)
    assert (stranger.api_base, stranger.price) == (None, None)


def test_a_dry_run_imports_no_litellm_and_writes_nothing(project):
    project.configure(model={"name": "gpt-4.1-mini"}, budget={"max_cost_usd": 1})
    before = sorted(project.root.rglob("*"))
    argv = [sys.executable, "-X", "importtime", ROOT / "agent.py", "run", "task.md", "--dry-run"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (
        done.returncode == 0
        and "harness.runs.prepare" in done.stderr
        and " litellm" not in done.stderr
    )
    assert sorted(project.root.rglob("*")) == before


def test_a_key_of_several_lines_is_redacted_line_by_line(project):
    lines = ["TWFkZVVwS2V5TGluZU9uZU1hZGVVcEtleQ", "TWFkZVVwS2V5TGluZVR3b01hZGVVcA=="]
    pem = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    project.write(".env", f'{project.read(".env")}SIGNER="{pem}"\nDB=pg://me:hunter2hunter2@db\n')
    project.write("workspace/old.txt", f"{pem}\nhunter2hunter2\nan ordinary line\n")
    project.run(
        call("run_shell", command="sed 's/^/ /' old.txt | tee new.txt; rm old.txt"), "Done."
    )
    shown = project.report() + project.journal.read_text()
    assert "an ordinary line" in project.report()
    assert not any(secret in shown for secret in [*lines, "hunter2"])
