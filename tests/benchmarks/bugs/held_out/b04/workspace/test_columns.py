from columns import column_name


def test_first():
    assert column_name(1) == "A"


def test_last_single_letter():
    assert column_name(26) == "Z"


def test_two_letters():
    assert column_name(28) == "AB"


def test_three_letters():
    assert column_name(703) == "AAA"
