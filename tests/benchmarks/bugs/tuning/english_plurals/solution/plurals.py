def plural(noun):
    """Return the plural of a regular English noun.

    Nouns ending in s, x, ch or sh take "es". A y after a consonant becomes "ies".
    All others take "s".
    """
    if noun.endswith(("s", "x", "ch", "sh")):
        return noun + "es"
    if noun.endswith("y") and noun[-2] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + "s"
