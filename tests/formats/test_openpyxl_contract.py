"""Contracts with the private APIs of openpyxl. A failure means that a new release has changed one."""

import openpyxl

from goldgate.formats.workbook import get_existing_cells, get_number_format_id


def reload_sheet(workbook):
    workbook.save("book.xlsx")
    return openpyxl.load_workbook("book.xlsx").active


def test_existing_cells_are_only_the_stored_ones_keyed_by_row_and_column():
    workbook = openpyxl.Workbook()
    workbook.active["B1"] = "first"
    workbook.active["C1000"] = "last"
    cells = get_existing_cells(reload_sheet(workbook))
    assert {coordinate: cell.value for coordinate, cell in cells.items()} == {(1, 2): "first", (1000, 3): "last"}


def test_number_format_id_is_the_ecma_376_id():
    workbook = openpyxl.Workbook()
    for row, number_format in enumerate(["General", "0.00%", '0.0 "kg"'], 1):
        workbook.active.cell(row, 1, 1).number_format = number_format
    assert [get_number_format_id(cell) for cell in reload_sheet(workbook)["A"]] == [0, 10, 164]
