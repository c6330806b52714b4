from datetime import date

from workdays import working_days


def test_monday_to_friday():
    assert working_days(date(2024, 3, 4), date(2024, 3, 8)) == 5


def test_weekend_only():
    assert working_days(date(2024, 3, 9), date(2024, 3, 10)) == 0


def test_across_a_weekend():
    assert working_days(date(2024, 3, 7), date(2024, 3, 12)) == 4


def test_ending_on_saturday():
    assert working_days(date(2024, 3, 6), date(2024, 3, 9)) == 3
