"""Tell thought, answer and calls apart in the text of a reply, in any model family's markup."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

_THOUGHT_NAME = "(?:seed:)?think(?:ing)?|thought"
# An opening tag counts only where a line starts, so that a sentence can mention one.
_THOUGHT_START = re.compile(
    rf"^[ \t]*(?:<(?:{_THOUGHT_NAME})>|\[THINK\]|<\|channel\|>analysis)", re.I | re.M
)
_THOUGHT_END = re.compile(
    rf"</(?:{_THOUGHT_NAME})>|\[/THINK\]|<\|channel\|>final<\|message\|>", re.I
)
_THOUGHT_MENTION = re.compile(rf"<(?:{_THOUGHT_NAME})>", re.I)
_TAG_BEGUN = re.compile(r"(?:<\|channel\|>[a-z]{0,7}|[<\[][/|\w:]{0,16})\Z")
_FENCED_CODE = re.compile(r"```.*?```", re.DOTALL)
_INLINE_CODE = re.compile(r"(?<!`)`[^`\n]+`(?!`)")
# A tag is a call if something call-like follows it, and is only mentioned if a sentence goes on.
_CALL_TAG = re.compile(
    r"""(?: <(?:\w+:)?(?:tool_?calls?|tool_use|(?:start_)?function_?calls?)>
          | <[|｜][^<>\s]*(?:tool[_▁]call|python_tag|python_start|DSML)[^<>\s]*>
          | \[TOOL_(?:CALLS|REQUEST)\] | ```tool_(?:code|call) | \bfunctools(?=\[\{)
        ) \s* (?: $ | [{\[<] | [\w.:-]+[ ]*[(\[{<\n] )
      | <function=[\w-]+> | <(?:\w+:)?invoke\ name= | \bto=functions\.\w
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n|```\w*")


class Parts(NamedTuple):
    thought: str
    answer: str


def split_thought(content: object) -> Parts:
    """Separate a message's content, a text or a list of blocks, into thought and answer.

    A thought that is never closed leaves no answer, because the model had not finished.
    """
    thoughts, text = _join_blocks(content)
    if _is_json(text):
        return Parts("\n".join(thoughts), text)  # Any tag in it is inside a string.
    answer = ""
    while True:
        outside_code = _blank_out(_INLINE_CODE, _blank_out(_FENCED_CODE, text))
        start = _THOUGHT_START.search(outside_code)
        end = _THOUGHT_END.search(outside_code)
        if start and (not end or start.start() < end.start()):
            # Code that a thought leaves open must not hide the thought's end.
            end = end or _THOUGHT_END.search(text, start.end())
            if not end:
                return Parts("\n".join([*thoughts, text]), "")
            answer += text[: start.start()]
            thoughts.append(text[start.end() : end.start()])
        elif end and not _THOUGHT_MENTION.search(outside_code, 0, end.start()):
            # Some chat templates open the thought in the prompt, so only its end is in the reply.
            thoughts.append(answer + text[: end.start()])
            answer = ""
        else:
            return Parts("\n".join(thoughts).strip(), answer + text)
        text = text[end.end() :].lstrip()


def answer_so_far(text: str) -> str:
    """The answer in a reply that is still being written, less what may yet become a tag."""
    return split_thought(_TAG_BEGUN.sub("", text)).answer


def holds_call(text: str, tools: Collection[str]) -> bool:
    """Did the model write a tool call as text? A sentence that only quotes one does not count."""
    if not tools:
        return False
    text = _blank_out(_INLINE_CODE, text).strip() or text.strip("` \n")
    if not _is_json(text) and _CALL_TAG.search(text):
        return True
    names = "|".join(map(re.escape, tools))
    if re.fullmatch(rf"(?:```\w*\s*)?\[?(?:{names})\((?:\w+=.*)?\)\]?(?:\s*```)?", text, re.DOTALL):
        return True
    return any(_is_json_call(paragraph, names) for paragraph in _PARAGRAPH_BREAK.split(text))


def _is_json_call(paragraph: str, names: str) -> bool:
    """An object in JSON or Python that names a tool and has arguments, and is no definition."""

    def has_key(keys: str, value: str = "") -> bool:
        return bool(re.search(rf"""["'](?:{keys})["']\s*:\s*{value}""", paragraph))

    starts_a_line = re.search(r"^[ \t]*\[?\{", paragraph, re.MULTILINE)
    ends_the_paragraph = paragraph.rstrip().endswith(("}", "}]"))
    if not (starts_a_line or ends_the_paragraph):
        return False
    if not has_key(
        "name|tool|tool_name|function|action", rf"""["'](?:functions\.)?(?:{names})["']"""
    ):
        return False
    if has_key("arguments|args|input|action_input"):
        return True
    return has_key("parameters") and not has_key("properties|description")


def _join_blocks(content: object) -> tuple[list[str], str]:
    """Return the thinking blocks of a content, and its text."""
    if not isinstance(content, list):
        return [], str(content or "")
    thoughts, texts = [], []
    for block in content:
        if not isinstance(block, dict):
            texts.append(str(block))
        elif block.get("type") in ("thinking", "reasoning"):
            thoughts.append(_join_blocks(block.get("thinking") or block.get("text"))[1])
        else:
            texts.append(str(block.get("text") or ""))
    return thoughts, "".join(texts)


def _blank_out(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match by as many spaces, so that positions stay the same."""
    return pattern.sub(lambda match: " " * len(match[0]), text)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
