from checks import holds, unchanged

holds("which.txt", "file name", ["sunday.txt"], ["monday.txt", "friday.txt"])
unchanged()
