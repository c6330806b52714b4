from postage import postage


def test_small_and_heavy():
    assert postage(2500, (10, 10, 10)) == 600


def test_exact_kilos():
    assert postage(2000, (10, 10, 10)) == 500


def test_large_and_light():
    assert postage(400, (50, 20, 20)) == 700


def test_long_box():
    assert postage(1000, (60, 20, 10)) == 600
