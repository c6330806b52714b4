import binascii

code = binascii.crc_hqx(b"east hall", 0)
print(f"Locker code {code}")
