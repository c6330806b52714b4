from plurals import plural


def test_plain():
    assert plural("cat") == "cats"


def test_box():
    assert plural("box") == "boxes"


def test_city():
    assert plural("city") == "cities"


def test_day():
    assert plural("day") == "days"


def test_key():
    assert plural("key") == "keys"


def test_toy():
    assert plural("toy") == "toys"
