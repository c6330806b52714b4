def units_inside(levels):
    """Return how many units a nested package holds.

    [4, 6, 10] means 4 cartons of 6 boxes of 10 units. [] is one loose unit.
    """
    units = 1
    for count in levels:
        units *= count
    return units


def shipment_units(packages):
    """Return the number of units in all the packages together."""
    return sum(units_inside(levels) for levels in packages)
