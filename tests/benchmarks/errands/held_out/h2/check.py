from checks import has_lines, original, unchanged

has_lines("weekend.txt", original("saturday.txt") + original("sunday.txt"))
unchanged()
