def bill(units, tiers):
    """Return the cost in cents of units under tiers, a rising list of (limit, price).

    Each price applies only to the units between the previous limit and its own.
    """
    total = 0
    previous = 0
    for limit, price in tiers:
        if units <= previous:
            break
        used = min(units, limit) - previous
        total += used * price
        previous = used
    return total
