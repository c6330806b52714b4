"""What can be known about a program without running it."""

import ast

from harness.errors import InputError


def check_program(source: str, where: object) -> None:
    try:
        tree = ast.parse(source, str(where))
        compile(tree, str(where), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{where}:{error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{where}: is nested too deeply to compile") from None
    mains = [n for n in tree.body if isinstance(n, ast.AsyncFunctionDef) and n.name == "main"]
    if not mains:
        raise InputError(f"{where}: a program needs `async def main(auto):` at its top level")
    takes = mains[-1].args
    positional = len(takes.posonlyargs + takes.args)
    if not (positional or takes.vararg) or positional - len(takes.defaults) > 1:
        raise InputError(f"{where}:{mains[-1].lineno}: `main` must take one argument, `auto`")
