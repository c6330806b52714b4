def column_name(number):
    """Return the spreadsheet name of a column, counted from 1.

    The names run A to Z, then AA, AB and so on.
    """
    if number == 0:
        return ""
    rest, position = divmod(number - 1, 26)
    return column_name(rest) + chr(ord("A") + position)
