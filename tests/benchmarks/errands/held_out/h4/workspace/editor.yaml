font: Iosevka
font_size: 11
tab_width: 4
wrap: true
