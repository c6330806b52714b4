from checks import holds, read, require, unchanged

names = ["bakery-114.txt", "florist-207.txt", "printer-032.txt"]
holds("index.txt", "file names", names, ["todo.txt", "Total"])
require(len(read("index.txt").strip().splitlines()) >= 3, "index.txt has too few lines")
unchanged()
