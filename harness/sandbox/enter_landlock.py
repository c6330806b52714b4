"""Give up all rights but those in the arguments, and then become the command.

landlock.py starts this as a script: `online|offline [list|read|write PATH]... -- COMMAND...`.
"""

import ctypes
import os
import signal
import stat
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # Linux's system calls
NO_NEW_PRIVILEGES = 38
CAPABILITIES_VERSION = 0x20080522
# Each right to files is one bit. This is how many there are, from each version of Landlock on.
RIGHTS_SINCE = {1: 13, 2: 14, 3: 15, 5: 16, 9: 17}
OLDEST_VERSION = 4  # Before it, the network could not be closed.
LIST = 0b1000
READ = 0b1101  # execute, read a file, and list a folder
MAKE_DEVICES = 1 << 6 | 1 << 11
OF_A_FILE = 0b111 | 0b111 << 14  # The others apply to folders alone.
TCP = 0b11
SIGNALS_AND_ABSTRACT_SOCKETS = 0b11  # from version 6 on

libc = ctypes.CDLL(None, use_errno=True)


def call(number: int, *arguments: int | bytes | None) -> int:
    as_longs = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = libc.syscall(ctypes.c_long(number), *as_longs)
    if result < 0:
        sys.exit(f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result


def restrict(network: str, *grants: str) -> None:
    version = call(CREATE_RULESET, None, 0, 1)
    if version < OLDEST_VERSION:
        sys.exit("Landlock cannot close the network before Linux 6.7")
    count = max(count for since, count in RIGHTS_SINCE.items() if since <= version)
    every_right = (1 << count) - 1
    scopes = SIGNALS_AND_ABSTRACT_SOCKETS if version >= 6 else 0
    handled = struct.pack("QQQ", every_right, TCP if network == "offline" else 0, scopes)
    ruleset = call(CREATE_RULESET, handled, len(handled), 0)

    for kind, path in zip(grants[::2], grants[1::2], strict=True):
        try:
            descriptor = os.open(path, os.O_PATH)
        except OSError:
            continue
        rights = {"list": LIST, "read": READ, "write": every_right & ~MAKE_DEVICES}[kind]
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= OF_A_FILE
        if rights:
            call(ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    libc.capset(struct.pack("Ii", CAPABILITIES_VERSION, 0), bytes(24))  # Root keeps none.
    call(RESTRICT_SELF, ruleset, 0)


if __name__ == "__main__":
    end = sys.argv.index("--")
    restrict(*sys.argv[1:end])
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and so would its heir.
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[end + 1], sys.argv[end + 1 :])
