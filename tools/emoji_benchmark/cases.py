"""The twelve scored targets. Three are held out, which means that the mutator never sees them."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from harness.errors import InputError
from harness.formats.inputs import suggest

KINDS = {"travel": "旅遊", "food": "食物", "culture": "文化"}


class Case(NamedTuple):
    id: str
    target: str
    kind: str
    scope: str  # for the judge: what counts as the target, and what as only a part of it
    sentinel: bool = False  # whether its gap earns a bonus in the objective
    held_out_as: tuple[str, ...] = ()  # the names that would give a held-out target away

    @property
    def held_out(self) -> bool:
        return bool(self.held_out_as)


# A held-out target must not overlap a visible one. The three cases about Studio Ghibli overlap
# each other, so all three are visible.
CASES = (
    Case(
        "osaka", "大阪旅遊", "travel", "整座城市的旅行，不只是某道小吃、車站或樂園。", sentinel=True
    ),
    Case("hongkong", "香港旅遊", "travel", "整座城市的旅行，不只是飲茶、夜景或某種交通工具。"),
    Case("jiufen", "九份", "travel", "這座山城，不只是芋圓、茶樓或某部電影。"),
    Case(
        "okinawa",
        "沖繩自由行",
        "travel",
        "自己安排的整趟旅行，不只是水族館、海灘或租車。",
        held_out_as=("沖繩", "冲绳", "沖縄", "琉球", "okinawa"),
    ),
    Case("bubbletea", "珍珠奶茶", "food", "這杯飲料，不只是粉圓、吸管或某家店。"),
    Case("guabao", "刈包", "food", "這樣小吃（也寫作割包），不只是焢肉、花生粉或尾牙。"),
    Case("ricesausage", "大腸包小腸", "food", "這樣小吃，不只是香腸或糯米腸。"),
    Case(
        "popcornchicken",
        "鹽酥雞",
        "food",
        "這樣小吃連同它的攤子（也叫鹹酥雞），不只是九層塔或某一樣炸物。",
        held_out_as=("鹽酥雞", "鹹酥雞", "盐酥鸡", "咸酥鸡", "popcorn chicken"),
    ),
    Case("miyazaki", "宮崎駿", "culture", "這位創作者本人，不只是他的某部作品或某個角色。"),
    Case("ghibli", "吉卜力", "culture", "這間工作室，不只是某位導演、某部作品或美術館。"),
    Case("spiritedaway", "神隱少女", "culture", "這部電影，不只是某個角色或場景。"),
    Case(
        "stephenchow",
        "周星馳",
        "culture",
        "這位電影人本人，不只是他的某部電影或某句台詞。",
        held_out_as=("周星馳", "周星驰", "星爺", "星爷", "stephen chow"),
    ),
)


def _held_out_pattern() -> re.Pattern[str]:
    """Match any name of a held-out target, in any letter case and however its words are joined."""
    alternatives = []
    for case in CASES:
        for name in case.held_out_as:
            alternatives.append(name.replace(" ", "[ _-]?"))
    return re.compile("|".join(alternatives), re.IGNORECASE)


_HELD_OUT_NAME = _held_out_pattern()


def choose(wanted: str | None) -> tuple[Case, ...]:
    """Look up ids or targets with commas between them. None means all the cases."""
    if wanted is None:
        return CASES
    chosen = []
    for piece in re.split("[,，、]", wanted):
        name = piece.strip().lower()
        if not name:
            continue
        case = _find(name)
        if case not in chosen:
            chosen.append(case)
    if not chosen:
        raise InputError("--cases names no case; try osaka,hongkong")
    return tuple(chosen)


def _find(name: str) -> Case:
    for case in CASES:
        if name in (case.id, case.target):
            return case
    ids = [case.id for case in CASES]
    raise InputError(f"--cases: no case '{name}'; {suggest(name, ids)}")


def is_smoke_test(cases: Collection[Case]) -> bool:
    """Are these too few for a real test? That needs two cases of each kind, and so six in all."""
    counts = Counter(case.kind for case in cases)
    return any(counts[kind] < 2 for kind in KINDS)


def held_out_name_in(text: str) -> str | None:
    match = _HELD_OUT_NAME.search(text)
    if match is None:
        return None
    return match[0]


def without_held_out(text: str) -> str:
    """Strike out held-out names, since a wrong guess at a visible case may happen to be one."""
    return _HELD_OUT_NAME.sub("…", text)
