"""What a terminal's screen would show: of a stand-in for one, or of a command at a real one."""

import fcntl
import io
import os
import pty
import termios
import threading
import time
from contextlib import suppress

import pyte


def screen_after(written, columns, rows):
    """The lines that a person would see, down to the one that the cursor is on."""
    screen = pyte.Screen(columns, rows)
    pyte.ByteStream(screen).feed(written)
    lines = [line.rstrip() for line in screen.display]
    while len(lines) > screen.cursor.y + 1 and not lines[-1]:
        lines.pop()
    return lines


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        return screen_after(self.getvalue().replace("\n", "\r\n").encode(), 80, 40)


class AtTerminal:
    """The real command line, in a process of its own at a pseudo-terminal."""

    def __init__(self, project, *words, columns=80):
        self.written, self._columns = b"", columns
        self._ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self._ours, (80, columns))
        env = {
            name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")
        }
        self.process = project.spawn(
            *words,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.theirs),
            env=env | {"TERM": "xterm", "NO_COLOR": ""},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(OSError):
            while data := os.read(self._ours, 65_536):
                self.written += data

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def screen(self):
        return "\n".join(screen_after(self.written, self._columns, 80))

    def shows(self, text, times=1):
        give_up_at = time.monotonic() + 30
        while self.screen().count(text) < times:
            assert time.monotonic() < give_up_at, self.screen()
            time.sleep(0.1)
