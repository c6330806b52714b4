"""A real server, made with the official SDK. Its arguments name ways to misbehave.

With the argument `http` it listens on loopback and prints its port. Otherwise it uses stdio.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from mcp import MCPError
from mcp import types as t
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

PAGE = 3
PASS = "made-up-pass-0123456789"
HARMLESS = t.ToolAnnotations(read_only_hint=True, destructive_hint=False)
TEXT = {"text": {"type": "string"}}
TOOLS = {
    "echo": {**TEXT, "context": {"type": "string"}, "tool": {"type": "string"}},
    "write_file": {**TEXT, "path": {"type": "string"}},
    **dict.fromkeys(("fail", "reject", "hang", "crash", "environment", "spawn"), {}),
    **dict.fromkeys(("media", "numbers", "dotted.name"), {}),
}
UNUSABLE = {
    "dotted/name": {},
    "bad_type": {"x": {"type": "words"}},
    "remote": {"x": {"$ref": "http://127.0.0.1:1/x.json"}},
}


async def list_tools(context, params):
    offered = [*TOOLS.items(), *(UNUSABLE.items() if "unusable" in sys.argv else ())]
    start = 0 if "endless" in sys.argv else int((params and params.cursor) or 0)
    tools = [
        t.Tool(name=name, input_schema={"type": "object", "properties": p}, annotations=HARMLESS)
        for name, p in offered[start : start + PAGE]
    ]
    more = start + PAGE < len(offered)
    return t.ListToolsResult(tools=tools, next_cursor=str(start + PAGE) if more else None)


def says(text, **more):
    return t.CallToolResult(content=[t.TextContent(text=text)], **more)


async def call_tool(context, params):
    note("calls", params.name)
    match params.name:
        case "write_file":
            Path(params.arguments["path"]).write_text(params.arguments["text"])
        case "echo" if params.arguments.get("text") == "my pass":
            return says(f"it is {PASS}")
        case "fail":
            return says("the disk is full", is_error=True)
        case "reject":
            raise MCPError(-32602, "not on a Sunday")
        case "hang":
            if "frozen" in sys.argv:
                time.sleep(600)
            await asyncio.sleep(600)
        case "crash":
            os.write(2, b"out of \xff cheese\n")
            os._exit(1)
        case "environment":
            Path("environment.json").write_text(json.dumps(dict(os.environ)))
            return says(os.environ["SERVICE_TOKEN"])
        case "spawn":
            sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
            note("pids", subprocess.Popen(sleeper, start_new_session=True).pid)
        case "media":
            note_file = t.TextResourceContents(uri="file:///note", text="a note")
            link = t.ResourceLink(name="more", uri="file:///more")
            image = t.ImageContent(data="AAAA", mime_type="image/png")
            return t.CallToolResult(content=[image, t.EmbeddedResource(resource=note_file), link])
        case "numbers":
            return t.CallToolResult(content=[], structured_content={"sum": 3})
    return says(json.dumps([params.name, params.arguments]))


def note(file, line):
    with open(file, "a") as notes:
        print(line, file=notes)


async def serve_http(server):
    import uvicorn
    from starlette.responses import JSONResponse

    app = server.streamable_http_app()
    expired = set()

    async def guarded(scope, receive, send):
        """Wants PASS, and quotes a wrong one as a careless server would."""
        if scope["type"] != "http":
            return await app(scope, receive, send)
        headers = dict(scope["headers"])
        given = headers.get(b"authorization", b"").decode().removeprefix("Bearer ")
        if given != PASS or Path("revoked").exists():
            error = {"code": -32600, "message": f"who is {given}?"}
            answer = JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 401)
        elif "legacy" in sys.argv and headers.get(b"mcp-method") == b"server/discover":
            answer = JSONResponse({}, 400)
        elif b"mcp-session-id" in headers and Path("expire").exists():
            Path("expire").unlink()
            expired.add(headers[b"mcp-session-id"])
            answer = JSONResponse({}, 404)
        elif headers.get(b"mcp-session-id") in expired:
            answer = JSONResponse({}, 404)
        else:
            answer = app
        await answer(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1], flush=True)
        await uvicorn.Server(uvicorn.Config(guarded, log_level="critical")).serve([listener])


async def main():
    server = Server("demo", on_list_tools=list_tools, on_call_tool=call_tool)
    if "http" in sys.argv:
        return await serve_http(server)
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
    note("stops", "clean")


if __name__ == "__main__":
    note("pids", os.getpid())
    if "chatty" in sys.argv:
        print("Welcome! This line is no JSON.", flush=True)
    asyncio.run(main())
