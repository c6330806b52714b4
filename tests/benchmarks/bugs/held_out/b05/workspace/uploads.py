from filenames import extension

FOLDERS = {"jpg": "images", "png": "images", "pdf": "documents"}


def folder_for(name):
    """Return the folder for an uploaded file: by its extension, or else "other"."""
    return FOLDERS.get(extension(name), "other")
