from checks import holds, unchanged

holds("code.txt", "output", ["Locker code 49615"], ["binascii"])
unchanged()
