from scoring import points


def tally(matches):
    """Return each team's points from (home, away, home_goals, away_goals) matches."""
    totals = {}
    for home, away, home_goals, away_goals in matches:
        totals[home] = totals.get(home, 0) + points(home_goals, away_goals)
        totals[away] = totals.get(home, 0) + points(away_goals, home_goals)
    return totals
