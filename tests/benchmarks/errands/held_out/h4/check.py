from checks import edited

edited("editor.yaml", "font_size: 11", "font_size: 16")
