from checks import holds, unchanged

holds("found.txt", "file name", ["garage.txt"], ["attic.txt", "kitchen.txt"])
unchanged()
