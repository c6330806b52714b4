"""A model that runs inside this process. A grammar holds its tool calls to their schemas."""

import json
import os
import threading
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.config import Price
from harness.errors import InputError
from harness.models.base import FREE, Model, ModelError, Reply, Request

ANSWER = "final_answer"
ANSWER_TOOL = {
    "name": ANSWER,
    "description": "Give your answer, once the work is done.",
    "parameters": {
        "type": "object",
        "properties": {"text": {"type": "string"}},
        "required": ["text"],
    },
}
# Left free to pad its JSON, a small model can write spaces for ever.
COMPACT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "tokenizer.model"]
F32_BELOW_BYTES = 2_500_000_000  # full precision is fastest on a CPU, at twice the memory


class Embedded(Model):
    _own_context = 8_192
    _one_at_a_time = threading.Lock()  # the runner refuses overlapping calls

    @property
    def price(self) -> Price:
        return FREE

    @property
    def context_tokens(self) -> int:
        return self.config.context_tokens or self._own_context

    @property
    def max_tokens(self) -> int:
        return self.config.max_tokens or min(1_024, super().max_tokens)

    def problem(self) -> str | None:
        if find_spec("mistralrs"):
            return None
        return (
            f"{self.label} needs the `local` extra (pip install '.[local]'), or put a key in .env"
        )

    def load(self) -> None:
        os.environ.setdefault("RUST_LOG", "off")  # it would log to stdout, where the answer goes
        import mistralrs

        name = str(self.config.name)
        try:
            folder = Path(name).expanduser()
            if not folder.is_dir():
                folder = _download(name, self.secrets.get("HF_TOKEN"))
            facts = json.loads((folder / "config.json").read_bytes())
            small = sum(f.stat().st_size for f in folder.glob("*.safetensors")) < F32_BELOW_BYTES
            precision = mistralrs.ModelDType.F32 if small else mistralrs.ModelDType.Auto
            which = mistralrs.Which.Plain(model_id=str(folder), dtype=precision)
            self._runner = mistralrs.Runner(which=which, token_source="none")
        except Exception as error:
            raise InputError(f"cannot load '{name}' as a folder or a hub model: {error}") from None
        self._own_context = facts.get("max_position_embeddings", self._own_context)

    def complete(self, request: Request) -> Reply:
        import mistralrs

        tools = [tool["function"] for tool in request.tools] + [ANSWER_TOOL] * bool(request.tools)
        grammar = {"grammar": _grammar(tools), "grammar_type": "json_schema"} if tools else {}
        deadline = request.conversation.deadline
        try:
            asked = mistralrs.ChatCompletionRequest(
                model="default",
                messages=[_as_plain_text(message, tools) for message in request.messages],
                max_tokens=request.max_tokens,
                temperature=self.config.temperature or 0.0,
                **grammar,
            )
            with self._one_at_a_time:
                deadline.check()
                response = self._runner.send_chat_completion_request(asked)
        except Exception as error:
            raise ModelError(str(error), status=400) from None
        choice, usage = response.choices[0], response.usage
        message = {"content": choice.message.content}
        if tools and choice.finish_reason != "length":
            message = _as_call(choice.message.content or "")
        return Reply(message, choice.finish_reason, usage.prompt_tokens, usage.completion_tokens, 0)


def _download(name: str, token: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from tqdm import tqdm

    # The hub's own bars show for a cached model too, and stay open over our later lines.
    with ExitStack() as open_bars:

        class Bar(tqdm):  # type: ignore[type-arg]
            def __init__(self, *args: Any, **options: Any) -> None:
                options.pop("name", None)
                options.update(leave=False, delay=1)
                super().__init__(*args, **options)
                open_bars.callback(self.close)

            def display(self, *args: Any, **options: Any) -> None:
                if self.format_dict["elapsed"] >= 1:
                    super().display(*args, **options)

        return Path(snapshot_download(name, allow_patterns=FILES, token=token, tqdm_class=Bar))


def _grammar(tools: list[dict[str, Any]]) -> str:
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool["name"]},
                "arguments": _nested(tool["parameters"], f"/anyOf/{index}/properties/arguments"),
            },
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for index, tool in enumerate(tools)
    ]
    # Lenient: a keyword that the grammar lacks, such as uniqueItems, is left to validation.
    return json.dumps({"anyOf": calls, "x-guidance": {**COMPACT, "lenient": True}})


def _nested(parameters: dict[str, Any], pointer: str) -> dict[str, Any]:
    """A schema's references start at its root, which moves to `pointer` in the grammar."""
    moved = json.loads(json.dumps(parameters).replace('"$ref": "#', f'"$ref": "#{pointer}'))
    return {"additionalProperties": False, **moved}


def _as_plain_text(message: dict[str, Any], tools: list[dict[str, Any]]) -> dict[str, str]:
    """Many small models' chat templates know nothing of tools."""
    role, text = message["role"], message.get("content") or ""
    if role == "system" and tools:
        listed = [f"- {t['name']}({_parameters(t)}): {t['description']}" for t in tools]
        text = "\n".join([text, "Reply with one tool call in JSON. The tools:", *listed])
    elif role == "tool":
        role, text = "user", f"Result: {text}"
    for call in message.get("tool_calls", []):
        text += '{{"name": "{name}", "arguments": {arguments}}}'.format(**call["function"])
    return {"role": role, "content": text}


def _parameters(tool: dict[str, Any]) -> str:
    return ", ".join(tool["parameters"].get("properties", {}))


def _as_call(text: str) -> dict[str, Any]:
    try:
        call = json.loads(text)
    except ValueError:
        return {}
    if call["name"] == ANSWER:
        return {"content": call["arguments"]["text"]}
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"tool_calls": [{"function": function}]}
