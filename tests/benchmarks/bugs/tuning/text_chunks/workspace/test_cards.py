from cards import grouped


def test_short():
    assert grouped("12", 4) == "12"


def test_two_groups():
    assert grouped("12345678", 4) == "1234 5678"


def test_short_last_group():
    assert grouped("9876543", 3) == "987 654 3"


def test_pairs():
    assert grouped("204060", 2) == "20 40 60"
