from booking import free_rooms


def test_no_bookings():
    assert free_rooms({"oak": [], "elm": []}, (9, 10)) == ["elm", "oak"]


def test_overlap():
    assert free_rooms({"oak": [(9, 11)]}, (10, 12)) == []


def test_between_bookings():
    assert free_rooms({"oak": [(8, 9), (10, 12)]}, (9, 10)) == ["oak"]


def test_one_of_two():
    rooms = {"oak": [(13, 16)], "elm": [(8, 9)]}
    assert free_rooms(rooms, (14, 15)) == ["elm"]
