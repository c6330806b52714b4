"""Split a restaurant bill. All amounts are whole cents. This sample has two bugs on purpose."""


def with_tip(cents: int, percent: int) -> int:
    """The bill plus a tip, in whole cents."""
    return cents + cents * (percent // 100)


def split(cents: int, people: int) -> list[int]:
    """Shares that add up to the bill. The first people pay the odd cents."""
    if people < 1:
        raise ValueError("somebody has to pay")
    return [cents // people] * people
