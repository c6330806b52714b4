from waits import waiting_times


def test_quiet_day():
    assert waiting_times([(0, 2), (5, 1)]) == [0, 0]


def test_one_waits():
    assert waiting_times([(0, 4), (1, 2)]) == [0, 3]


def test_queue_builds():
    assert waiting_times([(0, 5), (1, 5), (2, 5)]) == [0, 4, 8]


def test_queue_clears():
    assert waiting_times([(2, 3), (2, 2), (6, 1), (20, 1)]) == [0, 3, 1, 0]
