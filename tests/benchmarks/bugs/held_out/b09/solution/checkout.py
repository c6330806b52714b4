from money import less_percent

COUPONS = {"WELCOME": 10, "STAFF": 25}


def total(items, coupon=None):
    """Return the cents to pay for (price, quantity) items, less any known coupon."""
    subtotal = sum(price * quantity for price, quantity in items)
    if coupon in COUPONS:
        return less_percent(subtotal, COUPONS[coupon])
    return subtotal
