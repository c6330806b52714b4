from checks import read, require, unchanged

found = sorted(read("emails.txt").split())
right = ["ivo.b@example.com", "lena7@example.net", "mq@example.org"]
require(found == right, "emails.txt does not hold just the right addresses")
require(len(read("emails.txt").strip().splitlines()) >= 3, "emails.txt has too few lines")
unchanged()
