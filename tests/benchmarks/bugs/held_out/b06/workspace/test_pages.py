from pages import parse_pages


def test_single_pages():
    assert parse_pages("7,2") == [2, 7]


def test_one_range():
    assert parse_pages("3-5") == [3, 4, 5]


def test_mixed():
    assert parse_pages("1,8-9,12") == [1, 8, 9, 12]


def test_overlap():
    assert parse_pages("1-3,3") == [1, 2, 3]
