from measures import volume_weight


def billed_kilos(grams, size):
    """Return the greater of real and volume weight, rounded up to whole kilos."""
    by_volume = volume_weight(*size)
    heavier = max(grams, by_volume)
    kilos = heavier // 1000
    if heavier % 1000:
        kilos += 1
    return kilos
