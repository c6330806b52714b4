"""Decide whether a text is exactly one emoji.

One grapheme is not enough: joiners can glue any number of pictures into one, and tag characters
can spell a word that a model reads and a person does not see. So only the real forms pass.
"""

import regex

_JOIN = "\u200d"
_TONE = r"\p{Emoji_Modifier}"
_PERSON = rf"(?:[\p{{Emoji_Modifier_Base}}🧞🧟]\ufe0f?{_TONE}?)"
_PICTURE = r"(?:\p{Extended_Pictographic}\ufe0f?)"
# Apart from people, only these pairs of pictures may be joined into one.
_JOINED_PAIRS = "🐕🦺 🐈⬛ 🐻❄ 🐦⬛ 🐦🔥 🍋🟩 🍄🟫 ⛓💥 ❤🔥 ❤🩹 😶🌫 😮💨 😵💫 🙂↔ 🙂↕ 👁🗨 🏳🌈 🏳⚧ 🏴☠"
# England, Scotland and Wales have the only flags that are spelt with tag characters.
_TAGGED_REGIONS = ("gbeng", "gbsct", "gbwls")
_FIRST_TAG = 0xE0000
_END_TAG = "\U000e007f"


def _forms() -> list[str]:
    """Return a pattern for each form of emoji. The optional U+FE0F asks for a colour picture."""
    # A joined person is a profession, a couple or a family, for example. It has up to four parts.
    second_part = rf"{_JOIN}(?:{_PERSON}|{_PICTURE})"
    further_part = rf"{_JOIN}(?:{_PERSON}|[♀♂💋➡]\ufe0f?)"
    joined_person = rf"{_PERSON}{second_part}(?:{further_part}){{0,2}}"
    keycap = r"[0-9#*]\ufe0f?\u20e3"
    country_flag = r"\p{Regional_Indicator}{2}"

    forms = [_PICTURE, _PERSON, joined_person, keycap, country_flag]
    for pair in _JOINED_PAIRS.split():
        forms.append(f"{pair[0]}\ufe0f?{_JOIN}{pair[1]}\ufe0f?")
    for region in _TAGGED_REGIONS:
        tags = "".join(chr(_FIRST_TAG + ord(letter)) for letter in region)
        forms.append(f"🏴{tags}{_END_TAG}")
    return forms


_ONE_EMOJI = regex.compile("|".join(_forms()))


def is_one_emoji(text: str) -> bool:
    return bool(_ONE_EMOJI.fullmatch(text))
