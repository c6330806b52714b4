from pairs import split_pair


def load(text):
    """Read "key = value" lines into a dict, skipping blank lines and # comments."""
    result = {}
    for line in text.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            key, value = split_pair(line)
            result[key] = value
    return result
