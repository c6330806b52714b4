def volume_weight(length, width, height):
    """Return the weight in grams that a box counts as: 1 g for each 5 cubic cm."""
    return length * width * height // 5
