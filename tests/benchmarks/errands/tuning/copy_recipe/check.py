from checks import has_lines, original, unchanged

has_lines("recipe_backup.txt", original("recipe.txt"))
unchanged()
