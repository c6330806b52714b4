def extension(name):
    """Return the file's extension in lower case, or "" if it has none."""
    if "." not in name:
        return ""
    return name[name.index(".") + 1 :].lower()
