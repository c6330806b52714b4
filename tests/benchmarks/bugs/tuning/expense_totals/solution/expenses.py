def totals_by_month(expenses):
    """Add up ("YYYY-MM-DD", cents) expenses by month.

    Return a dict from "YYYY-MM" to cents. Months without expenses are left out.
    """
    totals = {}
    for day, cents in expenses:
        month = day[:7]
        totals[month] = totals.get(month, 0) + cents
    return totals
