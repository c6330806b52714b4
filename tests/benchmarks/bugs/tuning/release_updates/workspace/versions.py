def parse(text):
    """Turn a version such as "1.10.2" into a tuple of numbers."""
    return tuple(int(part) for part in text.split("."))


def is_newer(candidate, current):
    """Tell whether the version candidate comes after the version current."""
    return parse(candidate) > parse(current)
