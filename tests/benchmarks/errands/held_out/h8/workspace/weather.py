def warmest(readings):
    return min(readings)


print("Warmest:", warmest([17, 29, 12, 23]))
