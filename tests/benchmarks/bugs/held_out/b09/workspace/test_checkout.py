from checkout import total


def test_no_coupon():
    assert total([(250, 2), (100, 1)]) == 600


def test_unknown_coupon():
    assert total([(400, 1)], "NOPE") == 400


def test_welcome():
    assert total([(500, 4)], "WELCOME") == 1800


def test_staff():
    assert total([(333, 3)], "STAFF") == 749
