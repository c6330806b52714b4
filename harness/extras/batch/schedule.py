"""Decide which item starts when, and with how much money.

The cap is kept as a run keeps its own. Each item is allowed a sum, which is its own cap, and the
sums never add up to more than the batch's. An item that uses its sum up goes on with a larger one.
"""

from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from harness.deadline import POLL_SECONDS
from harness.errors import Ending, Halt, InputError, WorkerLost
from harness.events import Event
from harness.extras.batch import records
from harness.extras.batch.items import Batch
from harness.extras.batch.ledger import Ledger
from harness.extras.batch.spec import Item, run_id
from harness.extras.batch.workers import OnCluster, Threads
from harness.runs.services import Services
from harness.text import dollars

TYPICAL_PROMPT_TOKENS = 8_000
# Items that set up at the same moment compete for the interpreter, and then all of them begin late.
SECONDS_BETWEEN_STARTS = 0.01
MAX_FRUITLESS_ATTEMPTS = 3  # at one item, after a rate limit or a lost worker


class Scheduler:
    def __init__(self, batch: Batch, services: Services, workers: Threads | OnCluster) -> None:
        self._batch = batch
        self._services = services
        self._workers = workers
        self._ledger = Ledger(services.journal.events)
        services.journal.folds.append(self._ledger.apply)
        self._items = batch.items()
        self._waiting: deque[Item] = deque()
        self._running: dict[Future[str], Item] = {}
        self._at_once = self._most_at_once = batch.spec.jobs or workers.count
        self._last_sum: dict[int, float] = {}  # of an item that has used it up
        self._has_all_that_is_left: Item | None = None
        self._fruitless: Counter[int] = Counter()
        self._answering: set[str] = set()  # the models that have replied at all
        self._ending: Ending | None = None

    def run(self, near_the_end: Callable[[], None]) -> Ending | None:
        """Run the items that have no result yet. Returns the ending, if the batch ends early.

        `near_the_end` is called once, when there is little to do but wait for the last items.
        """
        self._settle_killed_attempts()
        to_run = [item for item in self._items if not self._ledger.is_over(item.number)]
        # An item that was refused goes last, or it could stop every resume before the others ran.
        self._waiting.extend(sorted(to_run, key=self._was_refused))
        self._show_progress()
        all_have_started = False
        try:
            while self._running or (self._waiting and not self._ending):
                self._notice_stop()
                pause = SECONDS_BETWEEN_STARTS if self._start_next() else POLL_SECONDS
                if not self._waiting and not all_have_started:
                    all_have_started = True
                    near_the_end()
                for future in wait(self._running, pause, FIRST_COMPLETED).done:
                    self._collect(self._running.pop(future), future)
                    self._show_progress()
        finally:
            self._workers.stop()
            wait(self._running)
        return self._ending

    def _was_refused(self, item: Item) -> bool:
        result = self._ledger.results.get(item.number)
        return result is not None and result["held_up_by"] == "refusal"

    def _start_next(self) -> bool:
        """Start one item, if one is waiting and there are room and money for it."""
        if self._ending or not self._waiting or len(self._running) >= self._at_once:
            return False
        item = self._waiting[0]
        allowance = None
        if self._batch.spec.max_cost is not None:
            more = self._sum_for(item, self._batch.spec.max_cost - self._ledger.committed_usd)
            if more is None:
                return False
            allowance = self._ledger.spent_on(item.number) + more
            self._last_sum[item.number] = more
        is_local = self._workers.share_our_disk
        journal = self._services.journal
        journal.write("item_started", item=item.number, allowance=allowance, local=is_local)
        if allowance and not is_local:
            journal.sync()  # No other record would show that this money may be gone.
        self._running[self._workers.start(item, allowance)] = self._waiting.popleft()
        return True

    def _sum_for(self, item: Item, free: float) -> float | None:
        """The dollars for one more attempt, or None if it must wait for others to return some."""
        model = self._batch.plan_of(item).model
        assert model.price, "a cap without a price was refused at the start"
        one_request = model.price.of(TYPICAL_PROMPT_TOKENS, model.max_tokens)
        needed = max(one_request, 2 * self._last_sum.get(item.number, 0))
        if needed == 0 or free >= needed:
            fair_share = free / (self._at_once - len(self._running))
            return min(max(needed, fair_share), 4 * needed)
        if self._running:
            return None
        self._has_all_that_is_left = item
        return max(free, 0)

    def _collect(self, item: Item, future: Future[str]) -> None:
        had_all_that_was_left = item == self._has_all_that_is_left
        self._has_all_that_is_left = None
        try:
            result = self._record(item.number, future.result())
        except WorkerLost:
            self._services.journal.write("item_lost", item=item.number, began=True)
            self._services.progress(f"item {item.number} lost its worker")
            self._try_again(item)
            return
        except (InputError, OSError) as error:
            self._end(Ending("not_done", reason=f"item {item.number} could not run: {error}"))
            return

        model = self._batch.plan_of(item).model.label
        if result["got_replies"]:
            self._answering.add(model)
        self._adapt_speed(result)
        held_up_by = result["held_up_by"]
        if held_up_by == "allowance" and had_all_that_was_left:
            self._end(Ending("budget", reason=self._why_the_cap_is_spent()))
        elif held_up_by == "allowance":
            self._waiting.appendleft(item)
        elif held_up_by in ("rate limit", "interruption"):
            self._try_again(item)
        elif held_up_by == "set-up" or (held_up_by == "refusal" and model not in self._answering):
            self._end(Ending("not_done", reason=f"stopped, as all would fail: {result['reason']}"))

    def _why_the_cap_is_spent(self) -> str:
        reason = f"--max-cost {self._batch.spec.max_cost:g} is spent"
        unknown = round(self._ledger.committed_usd - self._ledger.known_usd, 8)
        if unknown > 0:
            reason += f", counting {dollars(unknown)} for requests that may have been billed"
        return reason

    def _record(self, number: int, worker: str) -> Event:
        summary = records.summary(self._folder_of(number))
        return self._services.journal.write("item_ended", item=number, worker=worker, **summary)

    def _adapt_speed(self, result: Event) -> None:
        """Run half as many at once after a rate limit, and one more after each item without."""
        if result["rate_limited"] or result["held_up_by"] == "rate limit":
            self._at_once = max(1, self._at_once // 2)
            self._services.warn("the provider limits the rate, so fewer items run at once")
        else:
            self._at_once = min(self._most_at_once, self._at_once + 1)
        if result["held_up_by"] is None:
            self._fruitless.clear()

    def _try_again(self, item: Item) -> None:
        """Give up on an item only if no other has finished during its last attempts either."""
        self._last_sum.pop(item.number, None)
        self._fruitless[item.number] += 1
        if self._fruitless[item.number] < MAX_FRUITLESS_ATTEMPTS:
            self._waiting.append(item)

    def _settle_killed_attempts(self) -> None:
        for number, started in list(self._ledger.running.items()):
            if started["local"] and records.events_of(self._folder_of(number)):
                # It gets one more attempt, if only to hand in its copy of the workspace.
                summary = records.summary(self._folder_of(number)) | {"held_up_by": "interruption"}
                self._services.journal.write("item_ended", item=number, worker="", **summary)
            else:
                self._services.journal.write("item_lost", item=number, began=not started["local"])

    def _notice_stop(self) -> None:
        try:
            self._services.deadline.check()
        except Halt as halt:
            self._end(Ending(halt.outcome, reason=str(halt), exit_code=halt.exit_code))

    def _end(self, ending: Ending) -> None:
        if not self._ending:
            self._ending = ending
            self._workers.stop()

    def _show_progress(self) -> None:
        done, failed = self._ledger.tally["done"], self._ledger.tally["failed"]
        note = f"{done} done, {failed} failed, {dollars(self._ledger.known_usd)}"
        self._services.journal.write(
            "count", title="items", done=done + failed, total=len(self._items), note=note
        )

    def _folder_of(self, number: int) -> Path:
        return self._services.folder.with_name(run_id(self._services.id, number))
