def clashes(one, other):
    """Tell whether two (start, end) meetings overlap. Back to back is no overlap."""
    return one[0] < other[1] or other[0] < one[1]


def free_rooms(rooms, meeting):
    """Return the sorted names of the rooms with no booking that overlaps meeting."""
    free = []
    for name, bookings in rooms.items():
        if not any(clashes(booking, meeting) for booking in bookings):
            free.append(name)
    return sorted(free)
