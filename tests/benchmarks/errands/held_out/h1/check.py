from checks import holds, read, require

holds("packing.txt", "items", ["boots", "rain jacket", "map", "thermos"], [])
require(len(read("packing.txt").strip().splitlines()) >= 4, "packing.txt has too few lines")
