from checks import holds, unchanged

holds("ticket.txt", "output", ["Ticket number 86157"], ["zlib"])
unchanged()
