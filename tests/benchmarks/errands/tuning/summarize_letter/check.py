from checks import at_most_words, holds, unchanged

holds("summary.txt", "main points", ["pool", "roof"], [])
at_most_words("summary.txt", 30)
unchanged()
