"""A bar of finished calls: live on a terminal, and as a few lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from harness.context import Context

LINES_IN_A_LOG = 4
FORMAT = "{desc}: {percentage:3.0f}%|{bar:20}| {n}/{total} calls [{elapsed}<{remaining}]"


@contextmanager
def counting(context: Context, title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields the function to which any thread reports finished calls."""
    journal, done, began = context.run.journal, 0, context.deadline.clock.elapsed()
    bar = tqdm(desc=title, total=total, bar_format=FORMAT, file=sys.stderr, disable=None)

    def advance(calls: int) -> None:
        nonlocal done
        with journal.transaction():
            before, done = done, done + calls
            bar.update(calls)
            if bar.disable and done * LINES_IN_A_LOG // total > before * LINES_IN_A_LOG // total:
                seconds = context.deadline.clock.elapsed() - began
                line = tqdm.format_meter(done, total, seconds, prefix=title, bar_format=FORMAT)
                context.progress(line)

    try:
        yield advance
    finally:
        bar.close()
