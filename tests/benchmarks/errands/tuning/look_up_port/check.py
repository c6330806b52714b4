from checks import holds, unchanged

holds("port.txt", "port", ["7341"], ["workers", "6", "log_level"])
unchanged()
