def points(scored, conceded):
    """Return the points for a match: 3 for a win, 1 for a draw, 0 for a loss."""
    if scored > conceded:
        return 3
    return 1 if scored == conceded else 0
