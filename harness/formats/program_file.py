"""What can be known about a program without running it."""

import ast

from harness.errors import InputError


def check_program(source: str, where: object) -> None:
    """Raise InputError unless the source compiles and has an `async def main` of one argument."""
    try:
        tree = ast.parse(source, str(where))
        compile(tree, str(where), "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"{where}:{error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise InputError(f"{where}: is nested too deeply to compile") from None
    main = None
    for node in tree.body:
        if isinstance(node, ast.AsyncFunctionDef) and node.name == "main":
            main = node  # The last definition counts, as it does in Python.
    if main is None:
        raise InputError(f"{where}: a program needs `async def main(auto):` at its top level")
    positional = len(main.args.posonlyargs) + len(main.args.args)
    required = positional - len(main.args.defaults)
    takes_an_argument = positional > 0 or main.args.vararg is not None
    if not takes_an_argument or required > 1:
        raise InputError(f"{where}:{main.lineno}: `main` must take one argument, `auto`")
