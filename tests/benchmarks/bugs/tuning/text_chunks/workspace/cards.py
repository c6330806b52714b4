def grouped(digits, size):
    """Write digits in groups of size, from the left, with a space between groups.

    The last group may be shorter.
    """
    if len(digits) <= size:
        return digits
    head = digits[:size]
    return head + " " + grouped(digits[: size + 1], size)
