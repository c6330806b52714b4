"""The shell and a command's output. None of this needs the sandbox."""

import os
import random
import sys

import pytest
from conftest import KEY, wait_until
from shell_bench import Bench

from harness.deadline import in_background
from harness.errors import InputError, ToolError
from harness.files.secrets import Secrets
from harness.sandbox import shell
from harness.sandbox.capture import OutputFilter
from harness.sandbox.settings import Sandbox
from harness.shell_words import commands_in, plain_words

COLOURED_KEY = f"{KEY[:9]}\x1b[01;31m\x1b[K{KEY[9:]}\x1b[m"


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path / "work", "off") as made:
        yield made


def test_commands_run_in_bash(bench):
    bench.output("echo 'echo sourced' > env.sh; mkdir -p p/{a,b}")
    assert bench.output("source ./env.sh") == "sourced\n"
    assert bench.output("ls p") == "a\nb\n"
    assert "real" in bench.output("time ls p")
    assert bench.shell("sh -c 'kill -9 $$'").code == 137
    assert bench.shell("-x; -y").code == 127


def test_without_bash_commands_run_in_sh(bench, monkeypatch):
    monkeypatch.setattr(shell, "SYSTEM_FOLDERS", str(bench.root))
    assert bench.output("echo $0") == "/bin/sh\n"


def test_the_environment_cannot_change_what_plain_words_run(bench):
    (bench.root / "start").write_text("echo started")
    env = {"BASH_ENV": "start", "BASH_FUNC_ls%%": "() { echo function; }"}
    assert bench.output("ls", env=env) == "start\n"


def test_plain_words_are_the_words_that_bash_sees(bench):
    pieces = [*"ab  '\"\\$`#*?~{},!=%+:@[]\t", "'a b'", '"c;d"', "é", "'{a,b}'", '"\'"', "'$a'"]
    lines = ["show " + "".join(random.Random(n).choices(pieces, k=n % 6)) for n in range(4_000)]
    plain = sorted({line.strip() for line in lines if plain_words(line)})
    show = "show() { for w; do printf '%s\\2' \"$w\"; done; printf '\\1'; }\n"
    for script in (plain, [shell.source_of(line).decode() for line in plain]):
        shown = bench.output(show + "\n".join(script))
        seen = [words.split("\2")[:-1] for words in shown.split("\1")[:-1]]
        assert len(plain) > 50 and seen == [plain_words(line)[1:] for line in plain]


@pytest.mark.parametrize(
    "line",
    ["test -v 'a[$(touch x)]'", "printf -v 'a[`touch x`]' 1", "A+=1 touch x", "{touch,x}"]
    + ["$'touch' x", "a[0]=1 touch x", "builtin eval touch x;", "coproc touch x; wait"]
    + ["function f { touch x; }; f", "&>out touch x"],
)
def test_a_command_in_bash_syntax_is_not_plain_and_a_rule_sees_it(bench, line):
    bench.shell(line)
    assert "x" in bench.names()
    assert plain_words(line) is None and ["touch", "x"] in commands_in(line)


def test_quoted_text_for_other_programs_stays_plain():
    assert plain_words("grep 'a[$(b)]' c") == ["grep", "a[$(b)]", "c"]
    assert plain_words("printf '$%s' 1") == ["printf", "$%s", "1"]


def test_a_very_long_command_runs(bench):
    bench.output(f"echo {'x' * 143_000} > a")
    assert (bench.root / "a").stat().st_size == 143_001


@pytest.mark.parametrize("command", ["echo \0", "echo \ud800"], ids=["NUL", "surrogate"])
def test_what_no_shell_can_read_is_refused(bench, command):
    with pytest.raises(ToolError, match="a command"):
        bench.shell(command)


def test_escape_sequences_and_keys_go_wherever_the_output_is_cut():
    lines = "first line\nsecond line"
    secrets = Secrets({"A_KEY": KEY, "B_KEY": lines})
    text = f"{COLOURED_KEY} \x1b]8;;file:///a\x1b\\a\x1b]8;;\x07\x1b(B {lines} [1m {KEY[:5]}"
    for size in range(1, len(text) + 1):
        output = OutputFilter(secrets)
        pieces = [output.feed(text[at : at + size]) for at in range(0, len(text), size)]
        whole = "".join(pieces) + output.feed("", is_last=True)
        assert whole == f"[redacted] a [redacted] [1m {KEY[:5]}"


def test_output_is_exact_only_on_request(bench):
    data = COLOURED_KEY.encode() + b"\xff\r\n"
    argv = [sys.executable, "-c", f"import os; os.write(1, {data!r})"]
    assert bench.processes.run(argv, bench.root, bench.deadline).output == "[redacted]\ufffd\r\n"
    exact = bench.processes.run(argv, bench.root, bench.deadline, redact=False)
    assert os.fsencode(exact.output) == data


def test_the_log_is_whole_live_and_redacted(bench, tmp_path):
    log = tmp_path / "new/run.log"
    bench.output("echo earlier", log=log)
    command = 'echo "$SHOWN" >&2; until [ -e go ]; do sleep 0.02; done; seq 100000'
    options = {"log": log, "env": {"SHOWN": COLOURED_KEY}, "stderr_apart": True}
    running = in_background(lambda: bench.shell(command, **options))
    wait_until(lambda: log.read_text() == "earlier\n[redacted]\n")
    (bench.root / "go").touch()
    assert "characters cut" in running.result().output
    assert log.read_text().split()[2:] == [str(number) for number in range(1, 100_001)]


def test_the_log_is_not_written_through_a_link(bench):
    (bench.root / "run.log").symlink_to("other")
    with pytest.raises(OSError):
        bench.shell("echo a", log=bench.root / "run.log")
    assert bench.names() == ["run.log"]


@pytest.mark.parametrize("pattern", ["/home/*", "/dev/../home", "/dev", "nvidia*"])
def test_devices_must_lie_below_dev(pattern):
    assert Sandbox(devices=("/dev/nvidia*",)).devices
    with pytest.raises(InputError, match="below /dev"):
        Sandbox(devices=(pattern,))
