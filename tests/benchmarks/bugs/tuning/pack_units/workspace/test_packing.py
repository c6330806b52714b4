from packing import shipment_units


def test_empty_shipment():
    assert shipment_units([]) == 0


def test_one_box():
    assert shipment_units([[12]]) == 12


def test_nested():
    assert shipment_units([[2, 3, 5]]) == 30


def test_mixed():
    assert shipment_units([[4, 6], [], [3]]) == 28
