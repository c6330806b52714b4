def parse_pages(text):
    """Turn a print selection such as "1,4-6" into sorted page numbers: [1, 4, 5, 6]."""
    pages = set()
    for part in text.split(","):
        if "-" in part:
            first, last = part.split("-")
            pages.update(range(int(first), int(last)))
        else:
            pages.add(int(part))
    return sorted(pages)
