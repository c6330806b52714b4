from checks import has_lines, original, unchanged

has_lines("guests.txt", original("family.txt") + original("friends.txt"))
unchanged()
