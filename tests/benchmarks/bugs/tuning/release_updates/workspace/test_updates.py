from updates import outdated


def test_up_to_date():
    assert outdated({"ink": "1.2"}, {"ink": "1.2"}) == []


def test_behind():
    assert outdated({"ink": "1.9"}, {"ink": "1.10"}) == ["ink"]


def test_ahead():
    assert outdated({"pen": "3.0"}, {"pen": "2.5"}) == []


def test_unlisted():
    assert outdated({"nib": "0.1", "pad": "1.0"}, {"pad": "2.0"}) == ["pad"]
