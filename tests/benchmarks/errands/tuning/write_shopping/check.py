from checks import holds, read, require

holds("shopping.txt", "items", ["lentils", "oat milk", "candles"], [])
require(len(read("shopping.txt").strip().splitlines()) >= 3, "shopping.txt has too few lines")
