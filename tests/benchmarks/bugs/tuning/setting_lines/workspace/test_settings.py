from settings import load


def test_two_lines():
    assert load("a = 1\nb=2") == {"a": "1", "b": "2"}


def test_comment():
    assert load("# note\n\nname = Ada") == {"name": "Ada"}


def test_query():
    assert load("link = /find?q=tea") == {"link": "/find?q=tea"}


def test_rule():
    assert load("rule = x == y") == {"rule": "x == y"}
