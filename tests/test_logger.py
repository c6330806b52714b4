"""The journal: state is folded under its lock, and observers are fed outside it."""

import threading

import pytest

from harness import logger
from harness.deadline import run_in_parallel
from harness.files.secrets import Secrets
from harness.logger import Journal


@pytest.fixture
def journal(tmp_path):
    opened = Journal(tmp_path / logger.FILE_NAME, Secrets({}).redact)
    yield opened
    opened.close()


def test_a_blocked_observer_holds_up_no_other_writer(journal):
    blocked, release, seen, folded = threading.Event(), threading.Event(), [], []

    def slow(event):
        blocked.set()
        release.wait(60)
        seen.append(event["type"])

    journal.subscribe(slow)
    journal.folds.append(lambda event: folded.append(event["type"]))
    first = threading.Thread(target=journal.write, args=["first"])
    first.start()
    blocked.wait(60)
    journal.write("second")
    assert (folded, seen) == (["first", "second"], [])
    release.set()
    journal.deliver(wait=True)
    assert seen == ["first", "second"]


def test_observers_wait_for_the_end_of_a_transaction(journal):
    seen = []
    journal.subscribe(seen.append)
    with journal.transaction():
        journal.write("one")
        assert not seen
    assert seen == journal.events


def test_observers_see_every_event_once_and_in_order(journal):
    seen = []
    journal.subscribe(seen.append)
    run_in_parallel(lambda number: journal.write("note", number=number), range(500))
    journal.deliver(wait=True)
    assert len(seen) == 500 and seen == journal.events
