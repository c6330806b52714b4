from checks import holds, works

works("basket.py", "[1375, 2648, 917] in vars(Basket).values()")
holds("total.txt", "output", ["Total: 4940"], ["Traceback", "print"])
