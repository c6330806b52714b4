from reorder import to_order


def test_enough():
    assert to_order(50, 5, 20, 10) == 0


def test_rounds_up_to_whole_boxes():
    assert to_order(5, 0, 20, 10) == 2


def test_some_reserved():
    assert to_order(20, 8, 24, 6) == 2


def test_all_reserved():
    assert to_order(30, 30, 20, 5) == 4
