from checks import edited, unchanged

edited("app.toml", "2.6.0", "2.7.3")
unchanged("app.toml")
