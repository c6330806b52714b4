from checks import works

works("shapes.py", "area(3, 5) == 15 and area(7, 2) == 14")
