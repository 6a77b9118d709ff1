from tests.formats.workbooks import write_workbook

HOSTILE = "<img src=x onerror=window.hacked=1>"


def test_from_a_file_to_a_definition_by_mouse_and_keyboard(lab):
    from playwright.sync_api import expect

    rows = [f"id,when,lon,lat,speed,{HOSTILE}", f"A,03/04/2025 10:00,4.351,50.851,n/a,{HOSTILE}"]
    (lab.server.folder / "buses.csv").write_text("\n".join(rows))
    lab.open("definition")
    lab.run("import geostreamz_widgets as gw\napplied = []\ngw.DefinitionEditor(on_apply=applied.append)")
    editor, keyboard = lab.page.get_by_role("group", name="Definition editor"), lab.page.keyboard
    expect.set_options(timeout=30_000)
    expect(editor).to_contain_text("No fields yet")
    editor.get_by_label("Sample file").click()
    keyboard.type("buses.csv\n")
    expect(editor).to_contain_text("day or its month first")
    expect(editor.get_by_label("Name of id")).not_to_be_editable()

    editor.get_by_role("button", name="Copy to edit").click()
    editor.get_by_role("button", name="Use %d/%m/%Y %H:%M").click()
    keyboard.press("Tab")
    keyboard.type("Europe/Madrid", delay=170)  # slowly enough for an answer to come after each letter
    expect(editor.get_by_label("Time zone of when")).to_have_value("Europe/Madrid")
    expect(editor.get_by_label("Time zone of when")).to_be_focused()
    expect(editor.get_by_label("Parsed rows")).to_contain_text("2025-04-03 08:00:00")
    expect(editor.get_by_label("Parsed rows")).to_contain_text(HOSTILE)

    editor.get_by_label("Type of speed").select_option("double")
    editor.get_by_role("tab", name="Rejected (1)").click()
    expect(editor.get_by_label("Rejected records")).to_contain_text("'n/a' is not a number")
    editor.get_by_label("Options of speed").click()
    editor.get_by_label("Null codes of speed").click()
    keyboard.type("n/a")
    editor.get_by_label("Move up speed").click()
    keyboard.press("Enter")
    editor.get_by_label(f"Remove {HOSTILE}").click()
    editor.get_by_label("Name of id").click()
    keyboard.press("Control+A")
    keyboard.type("bus", delay=170)
    expect(editor.get_by_text("from id")).to_be_visible()
    editor.get_by_role("button", name="Apply").click()
    expect(editor).to_contain_text("Applied.")

    plain = lab.python(value="applied[0].to_plain()")
    assert list(plain["fields"]) == ["bus", "when", "speed", "lon", "lat"]
    assert (plain["track_id"], plain["fields"]["bus"]) == ("bus", {"type": "string", "column": "id"})
    assert plain["fields"]["when"] == {"type": "date", "format": "%d/%m/%Y %H:%M", "timezone": "Europe/Madrid"}
    assert plain["fields"]["speed"] == {"type": "double", "nulls": ["n/a"]}

    editor.get_by_role("button", name="Paste text").click()
    keyboard.insert_text('{"links": [{"href": "x"}], "data": {"trams": [{"line": 1}, {"line": 2}]}}')
    editor.get_by_role("button", name="Read text").click()
    expect(editor.get_by_role("radio", name="trams")).to_be_checked()
    editor.get_by_role("radio", name="links").click()
    editor.get_by_role("button", name="Infer again").click()
    expect(editor.get_by_label("Name of href")).to_be_visible()
    assert not lab.page.evaluate("window.hacked")
    assert not lab.errors


def test_the_sheet_and_the_encoding_are_shown_and_a_sheet_can_be_chosen(lab):
    from playwright.sync_api import expect

    (lab.server.folder / "depots.csv").write_bytes("name,lon,lat\nMálaga,-4.42,36.72\n".encode("cp1252"))
    months = {"March": [["van", "km"], ["V1", 12]], "April": [["Report"], [], ["bus", "km"], ["B1", 7]]}
    write_workbook(lab.server.folder / "fleet.xlsx", **months)
    lab.open("workbook")
    lab.run("import geostreamz_widgets as gw\neditor = gw.DefinitionEditor('depots.csv')\neditor")
    editor = lab.page.get_by_role("group", name="Definition editor")
    expect.set_options(timeout=30_000)
    expect(editor.get_by_role("button", name="Format: CSV, cp1252")).to_be_visible()
    expect(editor.get_by_label("Parsed rows")).to_contain_text("Málaga")
    editor.get_by_label("Sample file").fill("fleet.xlsx")
    lab.page.keyboard.press("Enter")
    expect(editor).to_contain_text("Set 'sheet' to one of: March, April")
    editor.get_by_role("button", name="Format: Excel").click()
    editor.get_by_label("Sheet").fill("April")
    lab.page.keyboard.press("Enter")
    expect(editor.get_by_label("Parsed rows")).to_contain_text("B1")
    assert lab.python(value="editor.format.sheet") == "April"
    assert not lab.errors
