from uploads import folder_for


def test_image():
    assert folder_for("cat.PNG") == "images"


def test_no_extension():
    assert folder_for("README") == "other"


def test_versioned_document():
    assert folder_for("report.v2.pdf") == "documents"


def test_dated_image():
    assert folder_for("2024.05.01.jpg") == "images"
