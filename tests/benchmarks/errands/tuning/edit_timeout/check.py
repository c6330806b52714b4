from checks import edited

edited("settings.ini", "timeout = 20", "timeout = 45")
