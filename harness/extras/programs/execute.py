"""The third way into the loop: run a program's `main`."""

import asyncio
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from harness.app.modes import Ending
from harness.errors import InputError, ModelFailure
from harness.extras.programs.auto import Auto
from harness.extras.programs.state import State
from harness.services import Run


def by_program(run: Run) -> Ending:
    file = run.plan.file
    state = State(Path.cwd())
    state.get()  # a corrupt file should stop the run before it spends anything
    model = run.plan.model
    if model.config.provider != "local" and not model.problem():
        run.load(model)  # now, or the first turn would seem slow; but no weights that may go unused
    _install("auto", state=state, Auto=Auto)
    sys.modules["auto.state"] = state  # type: ignore[assignment]
    program = _install("program", __file__=str(file))
    sys.path[:0] = [str(file.parent), os.getcwd()]
    try:
        exec(compile(run.plan.source, file, "exec", dont_inherit=True), vars(program))
        asyncio.run(program.main(Auto(run)))
    except (InputError, ModelFailure):
        raise
    except SystemExit as leaving:
        if leaving.code:
            return Ending("not_done", reason=f"the program exited with {leaving.code}")
    except (Exception, asyncio.CancelledError) as error:
        run.deadline.check()  # a TaskGroup may have wrapped the real cause
        return Ending("error", reason=f"the program failed\n{_own_traceback(error, file)}")
    run.deadline.check()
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
