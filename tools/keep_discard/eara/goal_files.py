"""Read the files in which the user tells the models more about the goal."""

from harness.errors import InputError, ToolError
from harness.formats.inputs import read_text
from harness.workspace import Workspace

from .keys import Eara
from .reader import FILE_NAME
from .scope import must_be_inside

DEFAULT_INSTRUCTIONS = "program.md"
# Such a file is often written for an agent that runs the whole loop by itself.
PREFACE = "The user wrote this in {name}. Code does any running, logging and committing in it."


def goal_files(file: Eara, workspace: Workspace) -> dict[str, str]:
    """Return the text to add to the goal for each such file, by the file's name."""
    root = workspace.root
    sources = [*file.source_files, file.train_script]  # These are to be improved, not obeyed.
    names = []
    if file.instructions:
        names.append(must_be_inside(root, file.instructions, "instructions"))
    elif (root / DEFAULT_INSTRUCTIONS).is_file() and DEFAULT_INSTRUCTIONS not in sources:
        names.append(DEFAULT_INSTRUCTIONS)
    contract = file.review.contract_negotiation
    if contract.enabled and (root / contract.contract_file).is_file():
        names.append(must_be_inside(root, contract.contract_file, "contract_file"))

    texts = {}
    for name in names:
        try:
            text = read_text(workspace.resolve(root / name))
        except ToolError as error:
            raise InputError(f"{root / FILE_NAME}: {error}") from None
        texts[name] = f"{PREFACE.format(name=name)}\n\n{text.strip()}"
    return texts
