from weights import billed_kilos


def postage(grams, size):
    """Return the postage in cents: 300 for the parcel and 100 for each billed kilo."""
    return 300 + 100 * billed_kilos(grams, size)
