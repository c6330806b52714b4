def less_percent(cents, percent):
    """Return cents reduced by percent, rounded down to a whole cent."""
    return cents * (100 - percent) // 100
