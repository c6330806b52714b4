from tally import tally


def table(matches):
    """Return (team, points) rows, most points first and ties in alphabetical order."""
    return sorted(tally(matches).items(), key=lambda row: (-row[1], row[0]))
