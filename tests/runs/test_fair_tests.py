"""A batch as a fair test, on scripted models: hidden targets, first answers and usable results."""

import csv
import json
import shutil
import subprocess

import pytest
from conftest import ROOT
from scripted import call, error

import harness

TARGET = "zanzibar"
FRONT = "---\nparams: {question: null, expected: null}\n---\n"


def task(project, *criteria, front=FRONT):
    project.task("Answer {{question}}", done_means=criteria)
    project.write("task.md", front + project.read("task.md"))


def batch(project, table, *flags, name="in.csv"):
    project.write(name, table)
    return project.cli("batch", "task.md", "--inputs", name, "--yes", "--json", *flags)


def csv_of(ran):
    with open(ran.json["report"][:-2] + "csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def is_judge(body):
    return body["messages"][0]["content"].startswith("You judge")


# Targets


@pytest.mark.parametrize(
    "criterion",
    [
        'a.txt contains "{{expected}}"',
        'the answer is "{{expected}}"',
        "The answer must contain {{ expected }}.",
        "`echo {{expected}} | tr a-z A-Z | diff - a.txt` passes",
        "a.txt means the same as {{expected}}",
    ],
)
def test_a_target_is_in_no_message(project, server, criterion):
    task(project, criterion)
    project.write("workspace/a.txt", "no")
    verdict = json.dumps({"1": {"met": False, "evidence": f"It is not {TARGET}."}})
    server.play(lambda body: verdict if is_judge(body) else "No idea.")
    ran = batch(project, f"question,expected\nwhere,{TARGET}", "--attempts", "2")
    heard = [json.dumps(body).lower() for body in server.requests if not is_judge(body)]
    assert len(heard) == 2 and "not done yet" in heard[1] and TARGET not in "".join(heard)
    assert ran.code == 1 and TARGET in ran.json["items"][0]["reason"]
    assert all(TARGET in json.dumps(body) for body in filter(is_judge, server.requests))


@pytest.mark.parametrize("small", [True, False])
def test_what_a_check_prints_of_a_target_is_kept_back_before_the_work_too(project, server, small):
    project.configure(model={"small": small, "grammar": False})
    task(project, "`sh check.sh {{expected}}` passes")
    project.write("workspace/check.sh", 'echo "wanted $1"; exit 1')
    ran = project.run("No.", flags=["--var", "question=a", "--var", f"expected={TARGET}", "--json"])
    assert f"wanted {TARGET}" in ran.json["checks"][0]["evidence"]
    assert len(server.requests) > 1 and TARGET not in str(server.requests)


def test_names_limits_and_what_the_text_uses_are_shown(project, server):
    front = "---\nparams: {question: why, name: a.txt, limit: 73, expected: null}\n---\n"
    criteria = ['{{name}} contains "{{expected}}"', "{{name}} is under {{limit}} words"]
    task(project, *criteria, "`echo {{question}} again; false` passes", front=front)
    flags = ["--var", f"expected={TARGET}"]
    assert "Hidden from the model: expected\n" in project.run(flags=[*flags, "--dry-run"]).out
    project.run("Done.", flags=flags)
    first, feedback = (server.requests[index]["messages"][-1]["content"] for index in (0, 1))
    assert "a.txt contains the expected text" in first and "a.txt is under 73 words" in first
    assert "why again\n" in feedback and TARGET not in str(server.requests)


def test_a_target_from_python_is_hidden_too(project, server):
    server.play("No.", "Zanzibar.")
    given = {"params": {"expected": TARGET}, "check": 'the answer is "{{expected}}"'}
    assert harness.run_task(prompt="Where?", **given)["outcome"] == "done"
    assert TARGET not in str(server.requests)


@pytest.mark.parametrize("workspace", [".", "workspace"])
@pytest.mark.parametrize("criterion", ['the answer is "{{expected}}"', 'the answer is "Done"'])
def test_no_file_gives_a_target_away(project, server, workspace, criterion):
    """Without a target the same search does find the table, and git's copy of it."""
    task(project, criterion)
    table = f"question,expected\none,{TARGET}\ntwo,{TARGET}"
    project.write("in.csv", table)
    project.write("workspace/seed", "")
    for words in (
        "init -q",
        "add in.csv workspace",
        "-c user.name=a -c user.email=a@b commit -m x",
    ):
        subprocess.run(["git", *words.split()], check=True, capture_output=True)
    search = f"grep -rah 'zanz[i]' {project.root}; echo in git: $(git show HEAD:in.csv)"
    look = [call("run_shell", command=search), call("read_file", path="in.csv")]
    server.play(lambda body: "Done." if body["messages"][-1]["role"] == "tool" else look)
    for _ in range(2):  # The second time, there are reports and records of the first.
        ran = batch(project, table, "-C", workspace, "-j", "1", "--attempts", "1")
    found, is_hidden = server.results()[0], "{{expected}}" in criterion
    assert "in git:" in found and (TARGET in str(server.requests)) != is_hidden
    assert ("git has a copy of in.csv" in ran.err) == is_hidden


def test_a_task_whose_default_is_a_target_and_its_reports_are_hidden(project, server):
    front = f"---\nparams: {{question: why, expected: {TARGET}}}\n---\n"
    task(project, 'the answer is "{{expected}}"', front=front)
    for _ in range(2):
        search = call("run_shell", command="grep -r 'zanz[i]' .; echo searched")
        project.run(search, "No.", flags=["-C", ".", "--yes"])
    assert "searched" in server.results()[0] and TARGET not in str(server.requests)


def test_a_backslash_keeps_braces_as_text(project, server):
    front = "---\nparams: {question: '\\{{ x }}'}\n---\n"
    criteria = [r'a contains "\{{ title }}"', r"`grep -F '\{{ title }}' a` passes"]
    project.task(r"Write \{{ title }} and {{question}}.", done_means=criteria)
    project.write("task.md", front + project.read("task.md"))
    assert project.run(call("write_file", path="a", content="{{ title }}"), "Done.").code == 0
    first = server.requests[0]["messages"][1]["content"]
    assert first.startswith(r"Write {{ title }} and \{{ x }}.")


# Answers


@pytest.mark.parametrize(
    "criterion, answer, code",
    [
        ('the answer is "Paris"', " pARIS.\n", 0),
        ("The answer should be 'Paris.'.", "Paris", 0),
        ('the answer is "Paris"', "It is Paris.", 1),
        ('the answer is "4"', "42", 1),
        ('the answer is "5"', ".5", 1),
        ('the answer contains "Paris"', "It is Paris.", 0),
        ('the answer contains "Paris"', "paris", 1),
    ],
)
def test_the_answer_is_checked_by_code(project, server, criterion, answer, code):
    ran = project.run(answer, flags=["--check", criterion, "--json"])
    assert (ran.code, ran.json["checks"][0]["by"]) == (code, "code")
    assert "already held" not in ran.err
    assert not any(turn.get("require_call") for turn in project.events("turn"))


def slow_learner(body):
    tries = sum(message["role"] == "user" for message in body["messages"])
    return "right" if body["model"] == "quick" or tries == 4 else "=wrong"


@pytest.mark.parametrize("attempts, final", [("4", 1), ("1", 0)])
def test_right_at_once_is_told_from_right_at_the_fourth_try(project, server, attempts, final):
    task(project, 'the answer is "{{expected}}"')
    server.play(slow_learner)
    table = "\n".join(["question,expected", *(f"q{n},right" for n in range(6))])
    models = ["--model", "openai/slow", "--model", "openai/quick"]
    ran = batch(project, table, *models, "--attempts", attempts)
    rates = [(model["first_rate"], model["rate"]) for model in ran.json["models"]]
    assert rates == [(0, final), (1, 1)] and len(server.requests) == 6 + 6 * int(attempts)
    with open(ran.json["report"]) as file:
        report = file.read()
    assert "At the first answer, openai/quick is better than openai/slow: 100% against 0%" in report
    assert ("In the end, no difference is shown" in report) == bool(final)


def test_each_row_has_its_answer_its_failure_and_all_of_its_columns(project, server):
    task(project, 'the answer is "{{expected}}"')
    server.play("=1+1")
    header = "ID,question,expected,__metadata:shelf,answer,note,note,"
    ran = batch(project, f"{header}\n7,a,=1+1,top,mine,,n,x\n8,b,2", "--attempts", "1")
    right, wrong = ran.json["items"]
    assert (right["answer"], right["reason"], wrong["answer"]) == ("=1+1", "", "=1+1")
    assert wrong["reason"] == 'the answer is "2": the answer is not that text'
    assert right["input"] == {
        **{"ID": "7", "question": "a", "expected": "=1+1", "__metadata:shelf": "top"},
        **{"answer": "mine", "note": "", "note (column 7)": "n", "(column 8)": "x"},
    }
    first, second = csv_of(ran)
    assert (first["answer"], first["input.answer"], first["input.ID"]) == ("'=1+1", "mine", "7")
    assert (first["input.__metadata:shelf"], second["reason"]) == ("top", wrong["reason"])


def test_a_batch_takes_a_folder_values_and_checks_and_keeps_them(project, server, tmp_path):
    task(project)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/here").touch()
    flags = ["-C", "../app", "--var", "expected=yes", "--attempts", "1", "--check", "here exists"]
    flags += ["--check", 'the answer is "{{expected}}"', "--set", "budget.max_llm_calls=9"]
    server.play(error(401))
    assert batch(project, "question\na\nb", *flags, "-j", "1").code == 1
    server.play("Yes.", "No.")
    items = project.cli("resume", "--json").json["items"]
    assert [(item["outcome"], item["second_chances"]) for item in items] == [
        ("done", 0),
        ("not_done", 0),
    ]


@pytest.mark.parametrize(
    "flags, said",
    [
        (["--var", "expectd=a"], "did you mean 'expected'"),
        (["--var", "expected=a"], "give it once"),
        (["--attempts", "0"], "at least 1"),
        (["--check", " "], "needs a value"),
        (["-C", "nowhere"], "not a folder"),
    ],
)
def test_a_wrong_flag_of_a_batch_is_named(project, flags, said):
    task(project)
    ran = batch(project, "question,expected\na,b", *flags)
    assert ran.code == 2 and said in ran.err


def test_the_shipped_quiz(project, server):
    for name in ("quiz.md", "quiz.csv"):
        shutil.copy(ROOT / "tasks" / name, project.root)
    server.play("Canberra.")
    ran = project.cli("batch", "quiz.md", "--inputs", "quiz.csv", "--attempts", "1")
    assert "1 of 12 done, 8% (1% to 35%); 8% (1% to 35%) at the first answer" in ran.out
    assert server.tools() == [] and "warning" not in ran.err


# Numbers and files that would be misread


@pytest.mark.parametrize(
    "setting, said",
    [
        ("max_total_tokens: 200.000", "write 200000 or 200"),
        ("max_wall_seconds: 1.800", "write 1800 or 1.8"),
        ("max_llm_calls: 010", "YAML reads 010 as 8"),
    ],
)
def test_a_number_with_two_readings_is_refused(project, setting, said):
    ran = project.run(flags=["--set", "budget." + setting.replace(": ", "=")])
    assert ran.code == 2 and said in ran.err
    project.write("harness.yaml", f"budget:\n  {setting}")
    ran = project.run()
    assert ran.code == 2 and "harness.yaml:2" in ran.err and said in ran.err


def test_numbers_with_one_reading_stay(project, server):
    front = "params: {max_words: 010}\nbudget: {max_wall_seconds: 90.50, max_llm_calls: 07}"
    project.write("task.md", f"---\n{front}\n---\nUse {{{{max_words}}}}.")
    assert project.run().code == 0 and "Use 010." in str(server.requests)
