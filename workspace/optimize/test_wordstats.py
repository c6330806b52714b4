import unittest

from wordstats import anagrams, most_common, vocabulary, words


class WordStats(unittest.TestCase):
    def test_words_are_runs_of_letters(self):
        self.assertEqual(words("It's 2 late_now,Café"), ["it", "s", "late", "now", "café"])
        self.assertEqual(words(""), [])

    def test_vocabulary_keeps_the_first_order(self):
        self.assertEqual(vocabulary("b A b c a"), ["b", "a", "c"])

    def test_ties_are_alphabetical(self):
        self.assertEqual(most_common("c b a c b d", 3), [("b", 2), ("c", 2), ("a", 1)])
        self.assertEqual(most_common("a", 5), [("a", 1)])

    def test_anagrams_come_in_sorted_pairs(self):
        pairs = [("ate", "eat"), ("ate", "tea"), ("eat", "tea")]
        self.assertEqual(anagrams("tea eat Tea ate teat"), pairs)
        self.assertEqual(anagrams("aab abb"), [])
