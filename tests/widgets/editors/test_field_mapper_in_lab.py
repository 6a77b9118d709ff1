HOSTILE = "<img src=x onerror=window.hacked=1>"
CELL = f"""
import pandas as pd, geostreamz as gs, geostreamz_widgets as gw
rows = pd.DataFrame({{"MMSI": ["1"], "SOG": [4.5], "VesselName": ["Ada"], {HOSTILE!r}: [{HOSTILE!r}]}})
target = gs.Definition(fields=dict.fromkeys(["a", "b", "c", "name", "d"], "string"))
service = gs.Service("mapped")
flow = service.input(gs.inputs.Frame(rows)).map_fields(to=target)
kept = flow.output(gs.outputs.Memory())
gw.FieldMapper(flow)
"""


def test_links_are_made_by_dragging_by_clicking_and_by_keyboard(lab):
    from playwright.sync_api import expect

    lab.open("mapper")
    lab.run(CELL)
    mapper, keyboard = lab.page.get_by_role("group", name="Field mapper"), lab.page.keyboard
    expect.set_options(timeout=30_000)
    expect(mapper).to_contain_text("5 unmapped")
    mapper.get_by_label("Link from MMSI").drag_to(mapper.get_by_label("Link to a"))
    mapper.get_by_label(f"Link from {HOSTILE}").click()
    mapper.get_by_label("Link to b").click()
    expect(mapper).to_contain_text("3 unmapped")
    keyboard.press("ArrowUp")
    keyboard.press("ArrowUp")
    keyboard.press("Enter")
    expect(mapper.get_by_label("Link to c")).to_be_focused()
    keyboard.press("Enter")
    mapper.get_by_role("button", name="Accept 1 suggestion").click()
    mapper.get_by_label("Source of d").select_option("expression")
    mapper.get_by_label("Expression for d").click()
    keyboard.type("SOG * 1000", delay=170)  # slowly enough for an answer to come after each letter
    expect(mapper.get_by_label("Rows after").locator("td")).to_have_text(["1", HOSTILE, "4.5", "Ada", "4500"])
    expect(mapper.get_by_label("Expression for d")).to_be_focused()
    expect(mapper.locator("svg path")).to_have_count(5)

    mapper.get_by_role("button", name="Apply").click()
    expect(mapper).to_contain_text("Applied")
    rows = lab.python("service.run()", value="kept.to_pandas().to_numpy().tolist()")
    assert rows == [["1", HOSTILE, "4.5", "Ada", "4500"]]

    lab.run("gw.FieldMapper(service['frame'])")
    mapper.get_by_label("Link from SOG").drag_to(mapper.get_by_text("or drop a source field here"))
    keyboard.press("Control+A")
    keyboard.type("knots")
    expect(mapper.get_by_label("Rows after").locator("th")).to_have_text(["knots"])

    lab.run("gw.FieldMapper(gs.Definition(fields={'in': 'long'}), fields={'a': 'in'})")
    mapper.get_by_label("Source of a").select_option("expression")
    expect(mapper.get_by_label("Expression for a")).to_have_value("`in`")
    assert not lab.page.evaluate("window.hacked")
    assert not lab.errors
