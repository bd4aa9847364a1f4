from graphter.io.spreadsheets import as_csv


def test_an_unknown_value_is_null_unless_the_table_wants_it_empty():
    rows = [["=a", None, False, -1.5]]
    assert as_csv(rows) == "'=a,null,false,-1.5\r\n"
    assert as_csv(rows, missing="") == "'=a,,false,-1.5\r\n"
