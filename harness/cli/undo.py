"""`undo`: put back what a run's file tools changed."""

from argparse import Namespace

from harness import changes, logger
from harness.app.undo import plan_undo
from harness.approval import BY_FLAG, BY_NOBODY, Question
from harness.cli.terminal import person_for
from harness.errors import InputError
from harness.system import liveness
from harness.system.project import Project
from harness.util.text import one_line


def main(args: Namespace) -> int:
    folder = Project.find(args.config).run(args.run)
    with liveness.owning(folder):
        originals, refusals = plan_undo(folder, logger.read(folder / logger.FILE_NAME))
        for file, reason in refusals.items():
            print(f"refused {one_line(str(file), 400)}: {reason}")
        for file, data in originals.items():
            verb = "remove" if data is None else "restore"
            print(f"{verb} {one_line(str(file), 400)}")
        print("undo covers the file tools only: what shell commands and other programs did stays")
        if not originals:
            print("nothing to put back")
        elif not _is_approved(args.yes):
            return 1
        for file, data in originals.items():
            changes.put(file, data)
    return 1 if refusals else 0


def _is_approved(yes: bool) -> bool:
    answer = person_for(yes).ask(Question("Go ahead?"))
    if answer == BY_NOBODY:
        raise InputError("undo needs approval, and there is no terminal; --yes would give it")
    return answer in ("yes", BY_FLAG)
