"""`acp`: serve an editor on stdin and stdout."""

import asyncio
import os
from argparse import Namespace
from contextlib import closing
from typing import cast

from harness.cli.process import exit_on_signals, stdout_kept_clear
from harness.cli.run import with_shared_flags
from harness.errors import InputError
from harness.runs.options import Options

MAX_MESSAGE_BYTES = 50_000_000


def main(args: Namespace) -> int:
    try:
        import acp

        from harness.extras.acp import Agent
    except ModuleNotFoundError:
        raise InputError("acp needs the `acp` extra: pip install '.[acp]'") from None
    options = Options(
        prompt="",
        config=args.config,
        model=args.model,
        is_guest=True,
        settings=tuple(args.settings),
    )
    agent = Agent(with_shared_flags(options, args), dict(os.environ), args.yes)

    async def serve() -> None:
        reader, writer = await acp.stdio_streams(MAX_MESSAGE_BYTES)
        with stdout_kept_clear():  # The writer has a descriptor of its own.
            await acp.run_agent(cast(acp.Agent, agent), writer, reader)

    exit_on_signals()
    with closing(agent):
        asyncio.run(serve())
    return 0
