from datetime import timedelta


def working_days(first, last):
    """Count the days from first to last, both included, that are Monday to Friday."""
    count = 0
    for offset in range((last - first).days):
        day = first + timedelta(days=offset)
        if day.weekday() < 5:
            count += 1
    return count
