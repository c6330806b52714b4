font: Iosevka
font_size: 16
tab_width: 4
wrap: true
