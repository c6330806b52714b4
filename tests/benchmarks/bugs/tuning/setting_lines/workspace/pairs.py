def split_pair(line):
    """Split a "key = value" line into its key and its value, without outer spaces."""
    key, _, value = line.rpartition("=")
    return key.strip(), value.strip()
