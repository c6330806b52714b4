import unittest

from bills import split, with_tip


class BillsTest(unittest.TestCase):
    def test_tip(self):
        self.assertEqual(with_tip(2000, 15), 2300)

    def test_even_split(self):
        self.assertEqual(split(900, 3), [300, 300, 300])

    def test_odd_cents_are_not_lost(self):
        self.assertEqual(split(1001, 3), [334, 334, 333])

    def test_nobody_to_pay(self):
        with self.assertRaises(ValueError):
            split(100, 0)
