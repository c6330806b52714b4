"""What counts as one emoji.

One grapheme is not enough: joiners can glue any number of pictures into one, and tag characters
can spell a word that a model reads and a person does not see. So only the real forms pass.
"""

import regex

_JOIN = "\u200d"
_TONE = r"\p{Emoji_Modifier}"
_PERSON = rf"(?:[\p{{Emoji_Modifier_Base}}🧞🧟]\ufe0f?{_TONE}?)"
_PICTURE = r"(?:\p{Extended_Pictographic}\ufe0f?)"
_OTHER_JOINED = (
    *("🐕🦺", "🐈⬛", "🐻❄", "🐦⬛", "🐦🔥", "🍋🟩", "🍄🟫", "⛓💥", "❤🔥", "❤🩹"),
    *("😶🌫", "😮💨", "😵💫", "🙂↔", "🙂↕", "👁🗨", "🏳🌈", "🏳⚧", "🏴☠"),
)
_FORMS = (
    _PICTURE,
    _PERSON,
    rf"{_PERSON}{_JOIN}(?:{_PERSON}|{_PICTURE})(?:{_JOIN}(?:{_PERSON}|[♀♂💋➡]\ufe0f?)){{0,2}}",
    *(f"{first}\ufe0f?{_JOIN}{second}\ufe0f?" for first, second in map(list, _OTHER_JOINED)),
    r"[0-9#*]\ufe0f?\u20e3",
    r"\p{Regional_Indicator}{2}",
    *(
        "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in region) + "\U000e007f"
        for region in ("gbeng", "gbsct", "gbwls")
    ),
)
_ONE_EMOJI = regex.compile("|".join(_FORMS))


def is_one_emoji(text: str) -> bool:
    return bool(_ONE_EMOJI.fullmatch(text))
