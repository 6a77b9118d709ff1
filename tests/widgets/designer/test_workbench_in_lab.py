"""From a raw file to a running service and its code, with nothing but the mouse and the keyboard."""

import re
import subprocess
import sys

import pandas as pd

CSV = """boat,seen,east,north,knots
7,2024-05-01 10:00:00,4.00,52.00,10
8,2024-05-01 10:00:30,4.20,52.10,5
7,2024-05-01 10:01:00,4.10,52.05,20
7,2024-05-01 10:02:00,4.20,52.10,10
"""


def test_a_service_made_with_the_mouse_gives_the_same_rows_as_its_file_and_its_python(lab):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    folder, page = lab.server.folder, lab.page
    (folder / "boats.csv").write_text(CSV)
    lab.open("workbench")
    lab.run("import geostreamz_widgets as gw\ngw.Designer('boats')")
    board = page.locator(".gsz-board")

    def press(name, within=board):
        within.get_by_role("button", name=name, exact=True).click()

    def add(kind, type):
        press(f"Add {kind}")
        press(f"{type} {kind}")
        expect(board.locator(".gsz-form-head")).to_contain_text(f"{type} {kind}")

    def retype(box, text):
        box.click()
        page.keyboard.press("Control+A")
        page.keyboard.type(text)

    def pick(select, text):
        expect(select).to_be_enabled()
        expect(select).to_contain_text(text)
        place = [text in choice for choice in select.locator("option").all_text_contents()].index(True)
        select.click()
        for key in ["Home", *["ArrowDown"] * place, "Enter"]:
            page.keyboard.press(key)
        expect(select.locator("option:checked")).to_contain_text(text)

    add("input", "file")
    page.keyboard.type("boats.csv")
    expect(board).to_contain_text("boats (5 fields)")
    press("Edit definition…")
    editor = page.get_by_role("group", name="Definition editor")
    press("Copy to edit", editor)
    pick(editor.get_by_label("Type of boat"), "string")
    for role, field in {"track_id": "boat", "time": "seen"}.items():
        pick(editor.locator(f"select[data-key={role}]"), field)
    pick(editor.locator("select[data-key=geometry]"), "X")
    for role, field in {"x": "east", "y": "north"}.items():
        pick(editor.locator(f"select[data-key={role}]"), field)
    press("Apply", editor)
    expect(editor).to_contain_text("Applied")

    add("step", "map_fields")
    press("Map fields…")
    mapper = page.get_by_role("group", name="Field mapper")
    press("Add all unused", mapper)
    retype(mapper.get_by_label("Name of knots"), "kmh")
    pick(mapper.get_by_label("Source of kmh"), "Expression")
    retype(mapper.get_by_label("Expression for kmh"), "knots * 1.852")
    expect(mapper.get_by_label("Rows after")).to_contain_text("37.04")
    press("Apply", mapper)
    expect(board.get_by_role("table", name="Rows out")).to_contain_text("kmh")
    expect(editor).to_have_count(0)

    add("step", "geofence")
    press("Draw new fences")
    fences = page.locator(".gsz-fence-editor")
    press("Rectangle", fences)
    # The map opens on the events, so its middle is where boat 7 is at 10:01.
    chart = fences.locator(".leaflet-container")
    area = chart.bounding_box()
    for by in (-50, 50):
        chart.click(position={"x": area["width"] / 2 + by, "y": area["height"] / 2 + by})
    expect(board.get_by_role("combobox", name=re.compile("^Fences"))).to_contain_text("(1 fence)")

    add("output", "file")
    page.keyboard.type("crossings.csv")
    press("Start")
    expect(board.locator(".gsz-status")).to_have_text("Finished")
    expect(board).to_contain_text("The latest rows of the run")
    expect(board.get_by_role("table", name="Rows out").get_by_role("cell", name="enter")).to_be_visible()
    written = folder / "crossings.csv"
    rows = written.read_text()
    assert pd.read_csv(written)[["boat", "kmh", "transition"]].to_numpy().tolist() == [
        [7, 37.04, "enter"],
        [7, 18.52, "exit"],
    ]

    press("Save…")
    page.keyboard.press("Enter")
    expect(board).to_contain_text("Saved ")
    board.get_by_role("tab", name="Python").click()
    code = board.get_by_label("Python of the service")
    expect(code).to_contain_text("boats.run()")
    (folder / "exported.py").write_text(code.inner_text())
    for arguments in (["-m", "geostreamz", "run", "boats.yaml"], ["exported.py"]):
        written.unlink()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, timeout=120)
        assert written.read_text() == rows
    assert not lab.errors
