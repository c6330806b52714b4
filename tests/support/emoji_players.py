"""Scripted players for the emoji tests. They are no model, and their scores mean nothing."""

import json
import re
import shutil

import yaml
from conftest import ROOT

from tools.emoji_benchmark import prompts, skill
from tools.emoji_benchmark.cases import CASES

TASK = "tasks/emoji_autoresearch.md"
PICTURES = dict(zip((case.id for case in CASES), "🐙🥐🏮🌺🧋🐯🌭🌿🚬🛩🐷🪳", strict=True))
BACKENDS = {
    "generator_backend": "openai:full:maker:m-generator",
    "judge_backend": "openai:full:marker:m-judge",
    "solver_backend": ["openai:full:big:m-strong", "openai:mini:little:m-weak"],
}
SCORES = {"m-strong": (2, 3, 2, 1), "m-weak": (2, 1, 1, 0)}


def flags(**changed):
    """The command-line words for BACKENDS with these changes. A list repeats its flag."""
    words = []
    for name, value in (BACKENDS | changed).items():
        values = value if isinstance(value, list) else [value]
        for item in values:
            words += ["--" + name.replace("_", "-"), str(item)]
    return words


def copy_skill(root):
    return shutil.copytree(ROOT / skill.FOLDER, root / skill.FOLDER)


def copy_task(project):
    """The shipped task, with all that it needs. Returns the skill's folder."""
    for name in (TASK, "policies/default.yaml", "policies/emoji.yaml"):
        project.write(name, (ROOT / name).read_bytes())
    project.configure(tools=yaml.safe_load((ROOT / "harness.yaml").read_bytes())["tools"])
    return copy_skill(project.root)


def verdict(scores, collapse=False):
    said = dict.fromkeys(prompts.FLAGS, False) | {"collapse_warning": collapse}
    return dict(zip(prompts.TOP_SCORES, scores, strict=True)) | said


def text_of(body):
    return "\n".join(str(message.get("content")) for message in body["messages"])


def role_of(text):
    for role in (prompts.GENERATOR, prompts.SOLVER, prompts.JUDGE):
        if role.system[:16] in text:
            return role.name
    return "mutator"


def asked(server, role):
    return [body for body in server.requests if role_of(text_of(body)) == role]


class Players:
    """A server step. A design carries its skill's `STYLE=digit`, and an answer its scores."""

    def __init__(self, scores=lambda model, case, style: SCORES[model]):
        self.scores = scores
        self.instead = lambda role, model, case: None  # a step to play in place of a good reply

    def __call__(self, body):
        return self.answer(body["model"], text_of(body))

    def answer(self, model, text):
        role = role_of(text)
        if role == "solver":
            case = next(id for id, picture in PICTURES.items() if f"謎題：{picture}" in text)
        else:
            case = next(case.id for case in CASES if f"題目：{case.target}\n" in text)
        replacement = self.instead(role, model, case)
        if replacement:
            return replacement
        play_role = getattr(self, role)
        return json.dumps(play_role(model, case, text), ensure_ascii=False)

    def generator(self, model, case, text):
        style = ["0", *re.findall(r"STYLE=(\d)", text)][-1]
        emoji = [PICTURES[case], "👩🏽‍🍳", "👍🏽", f"{style}\ufe0f\u20e3"]
        return {"emoji": emoji, "rationale": ["出題的祕密"] * 4, "difficulty_comment": "難在這裡"}

    def solver(self, model, case, text):
        style = int(re.search("(\\d)\ufe0f\u20e3", text)[1])
        point = "worth " + "".join(map(str, self.scores(model, case, style)))
        said = {"guess": "某個答案", "confidence": 0.5, "reasoning": ["因為"] * 4}
        return said | {"alternatives": [], "turning_point": point}

    def judge(self, model, case, text):
        return verdict(map(int, re.search(r"worth (\d{4})", text)[1]))
