from checks import has_lines, original, unchanged

has_lines("trip.txt", original("notes/n2.txt"))
unchanged()
