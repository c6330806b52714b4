from checks import holds, unchanged

holds("tracking.txt", "tracking number", ["KV58213"], ["38.90", "Carrier:"])
unchanged()
