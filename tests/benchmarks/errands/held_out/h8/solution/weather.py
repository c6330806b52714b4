def warmest(readings):
    return max(readings)


print("Warmest:", warmest([17, 29, 12, 23]))
