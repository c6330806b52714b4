from hours import is_open


def test_day_shop():
    assert is_open(9, 17, 12)


def test_day_shop_at_closing():
    assert not is_open(9, 17, 17)


def test_bar_in_the_evening():
    assert is_open(20, 3, 22)


def test_bar_at_night():
    assert is_open(20, 3, 1)


def test_bar_at_closing():
    assert not is_open(20, 3, 3)


def test_bakery_at_dawn():
    assert is_open(23, 7, 5)
