from checks import holds, works

works("weather.py", "warmest([3, 8, 5]) == 8 and warmest([-2, -6]) == -2")
holds("warmest.txt", "output", ["Warmest: 29"], ["12", "print"])
