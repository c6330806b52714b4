from checks import holds, unchanged

holds("call.txt", "extension", ["4862"], ["4417", "4103", "4590"])
unchanged()
