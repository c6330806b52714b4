"""Notice when a sequence goes round in a circle."""

LONGEST_CYCLE = 6


def count_repeats(items: list[int]) -> int:
    """How often in a row the last item, or the last cycle of items, has come up.

    For A B B B that is 3, and for A B A B it is 2.
    """
    most = 0
    for length in range(1, min(LONGEST_CYCLE, len(items)) + 1):
        cycle = items[-length:]
        times = 1
        while items[-(times + 1) * length : -times * length] == cycle:
            times += 1
        most = max(most, times)
    return most
