from expenses import totals_by_month


def test_empty():
    assert totals_by_month([]) == {}


def test_one():
    assert totals_by_month([("2024-01-05", 300)]) == {"2024-01": 300}


def test_same_month():
    expenses = [("2024-02-01", 100), ("2024-02-20", 250)]
    assert totals_by_month(expenses) == {"2024-02": 350}


def test_two_years():
    expenses = [("2023-06-09", 40), ("2024-06-09", 70)]
    assert totals_by_month(expenses) == {"2023-06": 40, "2024-06": 70}
