from tariff import bill

TIERS = [(10, 5), (30, 8), (100, 12)]


def test_nothing_used():
    assert bill(0, TIERS) == 0


def test_first_tier():
    assert bill(6, TIERS) == 30


def test_second_tier():
    assert bill(25, TIERS) == 170


def test_third_tier():
    assert bill(40, TIERS) == 330
