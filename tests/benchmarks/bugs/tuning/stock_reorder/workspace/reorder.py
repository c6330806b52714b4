def to_order(on_hand, reserved, target, box_size):
    """Return how many boxes to order to have at least target units available.

    Units that are reserved for customers are on hand but not available.
    """
    available = on_hand + reserved
    missing = target - available
    if missing <= 0:
        return 0
    return (missing + box_size - 1) // box_size
