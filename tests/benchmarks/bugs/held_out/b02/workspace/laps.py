def to_seconds(text):
    """Turn a time written as "SS", "MM:SS" or "HH:MM:SS" into seconds."""
    seconds = 0
    for part in text.split(":"):
        seconds = seconds * 60 + part
    return seconds


def fastest(times):
    """Return the shortest of the times as it was written, or None if there are none."""
    return min(times, key=to_seconds, default=None)
