from tests.manual.layer_table import PAGE, current_page


def test_the_table_is_that_of_the_registry():
    assert PAGE.read_text(encoding="utf-8") == current_page(), "python -m tests.manual.layer_table"
