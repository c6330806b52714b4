"""Choose the shell, and turn a command line into the text that this shell is given."""

import os
import shutil

from harness.errors import ToolError
from harness.shell_words import plain_words

SYSTEM_FOLDERS = "/bin:/usr/bin:/usr/local/bin"  # The PATH may hold folders that commands write.
LONGEST_ARGUMENT = 100_000  # Linux refuses a single argument of 128 KB.


def program() -> list[str]:
    """Return bash where there is one, and otherwise sh."""
    bash = shutil.which("bash", path=SYSTEM_FOLDERS)
    if bash is None:
        return ["/bin/sh"]
    # With -p, bash takes no start-up file, function or option from the environment.
    return [bash, "--norc", "-p"]


def source_of(command: str) -> bytes:
    """Return what the shell is to read. Plain words are quoted, so they stay as a rule saw them."""
    if "\0" in command:
        raise ToolError("a command cannot hold a NUL character")
    words = plain_words(command)
    if words:
        quoted = ["'" + word.replace("'", "'\\''") + "'" for word in words]
        if words[0] == "time":  # In bash this is a keyword, and often there is no such program.
            quoted[0] = "time"
        command = " ".join(quoted)
    try:
        return os.fsencode(command)
    except UnicodeEncodeError:
        raise ToolError("a command must be valid Unicode text") from None
