def waiting_times(customers):
    """Return how long each customer waits for the only till.

    Customers are (arrival, duration) pairs, served one at a time in the order given.
    """
    waits = []
    free_at = 0
    for arrival, duration in customers:
        start = max(arrival, free_at)
        waits.append(start - arrival)
        free_at = arrival + duration
    return waits
