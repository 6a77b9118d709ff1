"""Workbooks, written by other libraries than the one that reads them."""

from datetime import datetime

import openpyxl
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import Table, TableCell, TableRow
from odf.text import P


def ods_cell(value):
    if isinstance(value, datetime):
        return TableCell(valuetype="date", datevalue=value.isoformat())
    if not isinstance(value, str):
        return TableCell() if value is None else TableCell(valuetype="float", value=value)
    (cell := TableCell(valuetype="string")).addElement(P(text=value))
    return cell


def write_workbook(path, merged=(), **sheets):
    """`merged` has the first row, the column and the last row of cells that are merged in each sheet."""
    if path.suffix == ".xls":
        book = xlwt.Workbook()
        for name, rows in sheets.items():
            sheet = book.add_sheet(name, cell_overwrite_ok=True)
            for first, column, last in merged:
                sheet.merge(first, last, column, column)
            for down, row in enumerate(rows):
                for across, value in enumerate(row):
                    style = xlwt.easyxf(num_format_str="DD/MM/YYYY hh:mm" if isinstance(value, datetime) else "General")
                    sheet.write(down, across, value, style)
        book.save(path)
    elif path.suffix == ".ods":
        book = OpenDocumentSpreadsheet()
        for name, rows in sheets.items():
            book.spreadsheet.addElement(sheet := Table(name=name))
            for row in rows:
                sheet.addElement(cells := TableRow())
                for value in row or [None]:
                    cells.addElement(ods_cell(value))
            for first, column, last in merged:
                sheet.childNodes[first].childNodes[column].setAttribute("numberrowsspanned", last - first + 1)
        book.save(path)
    else:
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
            for first, column, last in merged:
                sheet.merge_cells(start_row=first + 1, end_row=last + 1, start_column=column + 1, end_column=column + 1)
        book.save(path)
    return path
