from versions import is_newer


def outdated(installed, latest):
    """Return the sorted names of the installed packages that have a newer release."""
    names = []
    for name, version in installed.items():
        if name in latest and is_newer(version, latest[name]):
            names.append(name)
    return sorted(names)
