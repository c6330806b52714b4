from checks import at_most_words, holds, unchanged

holds("gist.txt", "main points", ["Friday", "chapel"], ["bicycle", "library"])
at_most_words("gist.txt", 25)
unchanged()
