import zlib

number = zlib.crc32(b"spring fair") % 100000
print(f"Ticket number {number}")
