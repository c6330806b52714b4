from checks import holds, read, require

holds("reminder.txt", "details", ["Priya", "plumber", "Thursday"], [])
require("9:30" in read("reminder.txt"), "reminder.txt does not hold the right time")
