def is_open(opens, closes, hour):
    """Tell whether a shop is open at hour (0 to 23).

    It is open from opens up to, but not including, closes. If closes is the
    smaller number, the shop stays open past midnight and closes the next day.
    """
    if opens <= closes:
        return opens <= hour < closes
    return hour >= opens or hour < closes
