"""Count a sample's finished calls. The console draws the counts as a progress bar."""

import threading

from harness.runs.context import Context


class CallCounter:
    def __init__(self, context: Context, sample_name: str, total: int) -> None:
        self._context = context
        self._title = f"calls for {sample_name}"
        self._total = total
        self._done = 0
        self._lock = threading.Lock()

    def start(self) -> None:
        """Show the empty bar, since the first reply may be minutes away."""
        self.advance(0)

    def advance(self, calls: int) -> None:
        """Add calls that have finished or will not be made. Any thread may do so."""
        with self._lock:  # Report inside the lock, or the counts could arrive out of order.
            self._done += calls
            self._context.count(self._title, self._done, self._total)
