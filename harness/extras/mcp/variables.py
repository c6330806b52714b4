"""Fill `${NAME}` and `${NAME:-default}` into a server's settings, and keep its headers secret."""

import re
from contextlib import suppress

from harness.errors import InputError
from harness.files.secrets import Secrets
from harness.formats.config import McpServer

_VARIABLE = re.compile(r"\$\{(?P<name>[^\W\d]\w*)(?::-(?P<default>[^}]*))?\}")


def expand(text: str, secrets: Secrets, place: str) -> str:
    """Replace the variables in `text`. The error for one that is not set names `place`."""

    def value_of(variable: re.Match[str]) -> str:
        name = variable["name"]
        value = secrets.get(name) or variable["default"]
        if value is None:
            raise InputError(f"{place}: {name} is set neither in .env nor in the environment")
        return value

    return _VARIABLE.sub(value_of, text)


def keep_headers_secret(settings: McpServer, secrets: Secrets) -> None:
    """Have each header's value redacted from now on, whatever its variable is called.

    Its parts are redacted too, because a server may quote a token without the `Bearer` before it.
    """
    for written in settings.headers.values():
        for variable in _VARIABLE.finditer(written):
            if value := secrets.get(variable["name"]):
                secrets.add(value)
        with suppress(InputError):  # An unset variable matters only if the server is needed.
            value = expand(written, secrets, "headers").strip()
            secrets.add(value)
            secrets.add(value.rpartition(" ")[2])
