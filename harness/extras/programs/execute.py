"""The third way into the loop: run a program's `main`."""

import asyncio
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType

from harness.approval import NO_PERSON, NO_TERMINAL
from harness.errors import Ending, InputError, ModelFailure
from harness.events import latest_header, of_type
from harness.extras.programs.auto import Auto
from harness.extras.programs.state import State
from harness.runs.journals import is_program
from harness.runs.services import Services


def by_program(services: Services, program_print: Callable[..., None] | None) -> Ending:
    """Run the plan's program. If there is a `program_print`, it is the program's `print`."""
    file, first_event = services.plan.file, len(services.journal.events)
    state = State(Path.cwd(), file)
    if state.lacks_an_owner:
        state.find_owner(_earlier_programs(services))
    state.get()  # A corrupt file should stop the run before it spends anything.
    # Load the model now, or the first turn would seem slow. Local weights may never be needed.
    model = services.plan.model
    if model.config.provider != "local" and not model.problem():
        services.load(model)
    _install("auto", state=state, Auto=Auto)
    sys.modules["auto.state"] = state  # type: ignore[assignment]
    program = _install("program", __file__=str(file))
    if program_print:
        vars(program)["print"] = program_print
    try:
        with _importable_from([str(file.parent), os.getcwd()]):
            code = compile(services.plan.source, file, "exec", dont_inherit=True)
            exec(code, vars(program))
            asyncio.run(program.main(Auto(services)))
    except (InputError, ModelFailure):
        raise
    except SystemExit as leaving:
        if leaving.code:
            return Ending("not_done", reason=f"the program exited with {leaving.code}")
    except (Exception, asyncio.CancelledError) as error:
        services.deadline.check()  # A TaskGroup may have wrapped a Halt, the real cause.
        return Ending("error", reason=f"the program failed\n{_own_traceback(error, file)}")
    services.deadline.check()
    for result in of_type(services.journal.events[first_event:], "tool_result"):
        if result["status"] == "denied" and result["content"] in (NO_TERMINAL, NO_PERSON):
            return Ending("not_done", reason=f"{result['tool']} was denied: {result['content']}")
    return Ending("done")


def _earlier_programs(services: Services) -> list[Path]:
    """The programs that have run in the current folder and may have saved state, oldest first."""
    project, programs = services.plan.project, []
    for folder in project.runs():
        is_only_starting = folder == services.folder and not services.histories
        with suppress(InputError, OSError, LookupError):  # Its journal is damaged.
            events = project.events(folder)
            header = latest_header(events)
            may_have_saved = is_program(events) and "state" in header["source"]
            if may_have_saved and header["cwd"] == os.getcwd() and not is_only_starting:
                programs.append(Path(header["file"]))
    return programs


@contextmanager
def _importable_from(folders: list[str]) -> Iterator[None]:
    """Put folders first on `sys.path` for a block only, since the process may be someone else's."""
    sys.path[:0] = folders
    try:
        yield
    finally:
        for folder in folders:
            with suppress(ValueError):  # The program may have removed it itself.
                sys.path.remove(folder)


def _install(name: str, **contents: object) -> ModuleType:
    """Make a module importable in this process only. A real package of that name is untouched."""
    module = ModuleType(name)
    vars(module).update(contents)
    sys.modules[name] = module
    return module


def _own_traceback(error: BaseException, file: Path) -> str:
    """Format the traceback from the program's first frame on, without the harness's above it."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(file):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))
