"""The third way into the loop: run a program's `main`."""

import asyncio
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from harness.errors import Ending, InputError, ModelFailure
from harness.extras.programs.auto import Auto
from harness.extras.programs.state import State
from harness.services import Services


def by_program(services: Services, program_print: Callable[..., None] | None) -> Ending:
    """Run the plan's program. If there is a `program_print`, it is the program's `print`."""
    file = services.plan.file
    state = State(Path.cwd())
    state.get()  # a corrupt file should stop the run before it spends anything
    model = services.plan.model
    if model.config.provider != "local" and not model.problem():
        services.load(
            model
        )  # now, or the first turn would seem slow; but no weights that may go unused
    _install("auto", state=state, Auto=Auto)
    sys.modules["auto.state"] = state  # type: ignore[assignment]
    program = _install("program", __file__=str(file))
    if program_print:
        vars(program)["print"] = program_print
    sys.path[:0] = [str(file.parent), os.getcwd()]
    try:
        exec(compile(services.plan.source, file, "exec", dont_inherit=True), vars(program))
        asyncio.run(program.main(Auto(services)))
    except (InputError, ModelFailure):
        raise
    except SystemExit as leaving:
        if leaving.code:
            return Ending("not_done", reason=f"the program exited with {leaving.code}")
    except (Exception, asyncio.CancelledError) as error:
        services.deadline.check()  # a TaskGroup may have wrapped the real cause
        return Ending("error", reason=f"the program failed\n{_own_traceback(error, file)}")
    services.deadline.check()
    return Ending("done")


def _install(name: str, **contents: object) -> ModuleType:
    """For this process only, so a real package of that name is left alone."""
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents)
    return module


def _own_traceback(error: BaseException, file: Path) -> str:
    """From the program's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(file):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
