def lowest_balance(opening, movements):
    """Return the lowest balance the account ever had, the opening balance included."""
    balance = opening
    lowest = 0
    for amount in movements:
        balance += amount
        lowest = min(lowest, balance)
    return lowest
