from account import lowest_balance


def test_overdrawn():
    assert lowest_balance(50, [-80, 100]) == -30


def test_dip():
    assert lowest_balance(100, [-40, 10, -20, 90]) == 50


def test_only_deposits():
    assert lowest_balance(20, [5, 5]) == 20


def test_no_movements():
    assert lowest_balance(75, []) == 75
