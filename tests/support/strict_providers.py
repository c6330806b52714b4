"""Scripted stand-ins for providers, which refuse what their documents say that they refuse."""

import base64
import hashlib
import json
import re

from scripted import Raw, Stream, call, error, reply

SKIP_SIGNATURE = "skip_thought_signature_validator"  # Google's word for a call it did not make
STANDARD_FIELDS = {"role", "content", "tool_calls", "tool_call_id"}


def use_tool(name="list_files", id="toolu_1", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def claude_says(*blocks, stop=None, cut_after=None, usage=None):
    """A step that replies in Anthropic's format, as a stream if one is asked for."""
    usage = usage or {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 1000}
    stop = stop or ("tool_use" if blocks and blocks[-1]["type"] == "tool_use" else "end_turn")
    facts = {"id": "m", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    opening = {**facts, "content": [], "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, block in enumerate(blocks):
        deltas = {
            "text": [{"type": "text_delta", "text": block.get("text")}],
            "tool_use": [
                {"type": "input_json_delta", "partial_json": json.dumps(block.get("input"))}
            ],
            "thinking": [
                {"type": "thinking_delta", "thinking": block.get("thinking")},
                {"type": "signature_delta", "signature": block.get("signature")},
            ],
        }[block["type"]]
        empty = {"text": "", "thinking": "", "signature": "", "input": {}}
        start = {key: empty.get(key, value) for key, value in block.items()}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    ending = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    events += [{"type": "message_delta", **ending}, {"type": "message_stop"}]
    whole = Raw({**facts, "content": blocks, "stop_reason": stop, "usage": usage})
    return lambda body: Stream(events[:cut_after]) if body.get("stream") else whole


def gemini_says(server, *parts, finish="STOP", thinks=False):
    def step(body):
        thought = body["generationConfig"].get("max_output_tokens", 0) - 5 if thinks else 0
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15 + thought}
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish}
        whole = {"candidates": [candidate] if finish else [], "usageMetadata": usage}
        server.billed.append((10, 5 + thought))
        return Stream([whole]) if "stream" in server.paths[-1] else Raw(whole)

    return step


def unmarked(value):
    """A prompt as a provider compares it: without cache marks, and a lone text block as text."""
    if isinstance(value, dict):
        return {key: unmarked(part) for key, part in value.items() if key != "cache_control"}
    if not isinstance(value, list):
        return value
    if len(value) == 1 and isinstance(value[0], dict) and value[0].get("type") == "text":
        return value[0]["text"]
    return [unmarked(part) for part in value]


def signature(body, messages):
    """Claude's holds only for the same system prompt, tools and earlier messages."""
    prompt = unmarked([body.get("system"), body.get("tools"), messages])
    return hashlib.sha256(json.dumps(prompt, sort_keys=True).encode()).hexdigest()


class StrictProviders:
    """A step for the scripted server, which plays the provider of whichever model is asked for.

    `choose()` returns the next reply: a text, which may be empty, or the paths to read.
    """

    def __init__(self, server, choose):
        self.server, self.choose = server, choose
        self.refusals = []
        self.thoughts_returned = 0
        self._gemini_signatures = {
            SKIP_SIGNATURE,
            base64.b64encode(SKIP_SIGNATURE.encode()).decode(),
        }

    def __call__(self, body):
        if "contents" in body:
            provider = self.gemini
        elif self.server.paths[-1].endswith("/messages"):
            provider = self.anthropic
        elif "/" in body["model"]:
            provider = self.openrouter
        else:
            provider = self.deepseek if "deepseek" in body["model"] else self.openai
        chosen = self.choose()
        text, paths = (chosen, []) if isinstance(chosen, str) else (None, chosen)
        try:
            return provider(body, text, paths)
        except ValueError as refusal:
            self.refusals.append(f"{provider.__name__}: {refusal}")
            return error(400, str(refusal))

    def openai(self, body, text, paths, **thinking):
        for message in body["messages"]:
            demand(message.keys() <= {*STANDARD_FIELDS, *thinking}, f"unknown field in {message}")
            for one in message.get("tool_calls", []):
                demand(one.keys() == {"id", "type", "function"}, f"unknown field in {one}")
                demand(re.fullmatch(r"[\w-]{1,64}", one["id"]), f"bad id {one['id']}")
        return reply(*[call("read_file", path=path) for path in paths], content=text, **thinking)

    def deepseek(self, body, text, paths):
        for message in body["messages"]:
            if message["role"] == "assistant":
                demand("reasoning_content" in message, "reasoning_content must be passed back")
                self.thoughts_returned += message["reasoning_content"] == "hm"
        return self.openai(body, text, paths, reasoning_content="hm")

    def openrouter(self, body, text, paths):
        messages = body["messages"]
        for index, message in enumerate(messages):
            for detail in message.get("reasoning_details", []):
                demand(detail["signature"] == signature(body, messages[:index]), "bad signature")
                self.thoughts_returned += 1
        detail = {"type": "reasoning.text", "text": "hm", "signature": signature(body, messages)}
        return self.openai(body, text, paths, reasoning_details=[detail])

    def anthropic(self, body, text, paths):
        messages, waiting = body["messages"], set()
        demand(json.dumps(body).count('"cache_control"') <= 4, "too many cache marks")
        for index, message in enumerate(messages):
            blocks = message["content"]
            results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
            demand(results == waiting, "each call needs its result in the next message")
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            demand(all(re.fullmatch(r"[\w-]+", id) for id in waiting), "bad id")
            for block in blocks:
                demand(block.get("text", "x").strip(), "text blocks must not be empty")
                if block["type"] == "thinking":
                    demand(block["signature"] == signature(body, messages[:index]), "bad signature")
                    self.thoughts_returned += 1
        blocks = [{"type": "thinking", "thinking": "hm", "signature": signature(body, messages)}]
        blocks += [{"type": "text", "text": text}] if text else []
        blocks += [use_tool("read_file", call("")["id"], path=path) for path in paths]
        return claude_says(*blocks)(body)

    def gemini(self, body, text, paths):
        """It checks the first call of each step since the user last spoke."""
        for content in reversed(body["contents"]):
            parts = content["parts"]
            if content.get("role") == "user" and any("text" in part for part in parts):
                break
            calls = [part for part in parts if part.keys() & {"function_call", "functionCall"}]
            if calls:
                signed = calls[0].get("thoughtSignature")
                demand(signed in self._gemini_signatures, "missing a thought_signature")
                self.thoughts_returned += len(signed) > 100
        parts = [{"functionCall": {"name": "read_file", "args": {"path": path}}} for path in paths]
        if parts:
            signed = base64.b64encode(signature(body, body["contents"]).encode() * 3).decode()
            self._gemini_signatures.add(signed)
            parts[0]["thoughtSignature"] = signed
        return gemini_says(self.server, *parts or [{"text": text}])(body)


def demand(condition, complaint):
    if not condition:
        raise ValueError(complaint)
