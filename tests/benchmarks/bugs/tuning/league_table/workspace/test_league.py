from league import table


def test_away_win():
    assert table([("Ash", "Bay", 0, 2)]) == [("Bay", 3), ("Ash", 0)]


def test_home_win():
    assert table([("Ash", "Bay", 1, 0)]) == [("Ash", 3), ("Bay", 0)]


def test_draw():
    assert table([("Bay", "Ash", 2, 2)]) == [("Ash", 1), ("Bay", 1)]


def test_two_rounds():
    matches = [("Ash", "Bay", 1, 1), ("Cove", "Ash", 0, 3)]
    assert table(matches) == [("Ash", 4), ("Bay", 1), ("Cove", 0)]
