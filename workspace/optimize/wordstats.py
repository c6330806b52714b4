"""Word statistics for a text. Correct, and slow."""


def words(text):
    """The runs of letters in the text, in lower case."""
    found, word = [], ""
    for character in text + " ":
        if character.isalpha():
            word = word + character.lower()
        elif word:
            found = found + [word]
            word = ""
    return found


def vocabulary(text):
    """Each word once, in the order in which they first appear."""
    seen = []
    for word in words(text):
        if word not in seen:
            seen.append(word)
    return seen


def most_common(text, count):
    """The `count` commonest words with their frequencies. Ties are in alphabetical order."""
    every = words(text)
    pairs = [(word, every.count(word)) for word in vocabulary(text)]
    return sorted(pairs, key=lambda pair: (-pair[1], pair[0]))[:count]


def anagrams(text):
    """The sorted pairs of different words that have the same letters."""
    known = vocabulary(text)
    return sorted((a, b) for a in known for b in known if a < b and sorted(a) == sorted(b))
