class Basket:
    prices = [1375, 2648, 917]


print("Total:", sum(Basket.prises))
