"""Prints the milliseconds that wordstats takes on a made-up text: bench.py [SEED [WORDS]]."""

import random
import sys
import time

import wordstats


def main(seed=1, length=6000):
    chance = random.Random(seed)
    known = ["".join(chance.choices("aeinorstlc", k=chance.randint(3, 7))) for _ in range(500)]
    text = " ".join(chance.choices(known, k=length))
    began = time.process_time()
    wordstats.most_common(text, 10)
    wordstats.anagrams(text)
    print(f"{(time.process_time() - began) * 1000:.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
