from laps import fastest, to_seconds


def test_seconds_only():
    assert to_seconds("45") == 45


def test_hours():
    assert to_seconds("1:02:03") == 3723


def test_fastest():
    assert fastest(["10:05", "9:58", "1:00:00"]) == "9:58"


def test_no_times():
    assert fastest([]) is None
