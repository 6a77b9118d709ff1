"""The Designer's graph and form in JupyterLab."""

import re

from tests.scenes import until

HOSTILE = "<img src=x onerror=window.hacked=1>"
CELL = f"""
import pandas as pd, geostreamz as gs, geostreamz_widgets as gw
rows = pd.DataFrame({{"n": [1, 2, 3], {HOSTILE!r}: {HOSTILE!r}}})
service = gs.Service({HOSTILE!r})
flow = service.input(gs.inputs.Frame(rows), name="rows").filter("n > 1", name="some")
kept = flow.output(gs.outputs.Memory(), name="kept")
gw.Designer(service)
"""
LINKS = "{name: list(map(str, each.links)) for name, each in service.description.items()}"


def test_the_graph_and_the_form_by_mouse_and_by_keyboard(lab):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    lab.open("designer")
    lab.run(CELL)
    board, keyboard = lab.page.locator(".gsz-board"), lab.page.keyboard
    face = lambda name: board.locator(".gsz-face", has=lab.page.get_by_text(name, exact=True))  # noqa: E731
    port = lambda label: board.get_by_label(label, exact=True)  # noqa: E731

    def reads(name, *links):
        until(lambda: lab.python(value=LINKS).get(name) == list(links))
        expect(board.locator(".gsz-cut")).to_have_count(sum(map(len, lab.python(value=LINKS).values())))

    face("some").click()
    where, table = board.get_by_role("combobox", name="Where"), board.get_by_role("table", name="Rows out")
    expect(table.locator("td")).to_have_text(["2", HOSTILE, "3", HOSTILE])
    where.click()
    keyboard.press("Control+A")
    keyboard.type("dd > 2", delay=280)  # slowly enough for an answer to be on its way at each letter
    expect(where).to_have_value("dd > 2")
    expect(where).to_be_focused()
    expect(where).to_have_accessible_description(re.compile("no field 'dd'"))
    where.fill("n > 2 and 'x' != ")
    board.get_by_role("button", name=HOSTILE, exact=True).first.click()
    expect(table.locator("td")).to_have_text(["3", HOSTILE])

    port("Connect from rows").drag_to(face("kept"))
    reads("kept", "some", "rows")
    port("Disconnect some from kept").click()
    reads("kept", "rows")
    port("Disconnect rows from kept").click()
    reads("kept")
    port("Connect from some.rejects").click()
    port("Connect to kept").click()
    reads("kept", "some.rejects")
    keyboard.press("Control+z")
    reads("kept")

    face("some").focus()
    keyboard.press("ArrowRight")
    keyboard.press("Enter")
    expect(board.get_by_role("textbox", name="Name", exact=True)).to_have_value("kept")
    keyboard.press("Enter")
    keyboard.press("Control+A")
    keyboard.type("last")
    for key in ("Tab", "s", "Tab", "Enter"):
        keyboard.press(key)
    reads("last", "some")
    face("some").focus()
    keyboard.press("Delete")
    reads("last", "rows")
    keyboard.type("dd")  # in a notebook this would delete the cell
    keyboard.press("Control+z")
    reads("last", "some")

    lab.python("service.put('some', gs.steps.Filter('n == 1'))")
    face("some").click()
    expect(where).to_have_value("n == 1")
    lab.reload()
    expect(where).to_have_value("n == 1")
    expect(board.locator(".gsz-title")).to_have_text(HOSTILE)
    assert not lab.page.evaluate("window.hacked")
    assert not lab.errors


def test_a_join_is_found_by_search_and_connected_at_both_ports(lab):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    lab.open("join")
    lab.run(CELL)
    board = lab.page.locator(".gsz-board")
    board.get_by_label("rows, frame input").click()
    board.get_by_role("button", name="Add step").click()
    lab.page.keyboard.type("joi\n")
    left, right = (board.get_by_role("combobox", name=f"Reads from ({port})") for port in ("left", "right"))
    expect(right).to_have_accessible_description(re.compile("Nothing is connected"))
    expect(left).to_have_attribute("aria-invalid", "false")
    board.get_by_label("Connect from some", exact=True).drag_to(board.get_by_label("join, join step"))
    board.get_by_role("group", name="Key", exact=True).get_by_label("n", exact=True).check()
    board.get_by_role("combobox", name="Prefix").fill("r_")
    expect(board.get_by_role("table", name="Rows out")).to_contain_text(f"r_{HOSTILE}")
    board.get_by_role("tab", name="Rows in").click()
    board.get_by_label("Port of Rows in").select_option("right")
    expect(board.get_by_role("table", name="Rows in").locator("td")).to_have_text(["2", HOSTILE, "3", HOSTILE])
    assert lab.python(value=LINKS)["join"] == ["rows", "some"]
    assert not lab.errors


TRYING = """
import geostreamz as gs, geostreamz_widgets as gw
ais = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
service = gs.Service("trying", state=False)
ships = service.input(gs.inputs.File(gs.sample.AIS, speed=1), ais, name="ships")
ships.incident("SOG > 28", name="speeding").output(gs.outputs.Memory(), name="alerts")
service.start()
gw.Designer(service)
"""


def test_a_change_is_tried_on_the_past_before_it_is_applied(lab):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    lab.page.set_viewport_size({"width": 1440, "height": 1600})
    lab.open("trying")
    lab.run(TRYING)
    board = lab.page.locator(".gsz-board")
    board.get_by_label("speeding, incident step").click()
    board.get_by_role("combobox", name="Open", exact=True).fill("SOG > 99")
    board.get_by_role("button", name="Try on the past…").click()
    board.get_by_role("button", name="Compare").click()
    cells = board.get_by_role("table", name="Differences").locator("td")
    expect(cells).to_have_text(["alerts", "11", "0", "0", "11", "0"])
    board.get_by_role("button", name="Map the differences").click()
    expect(lab.page.locator(".gsz-legend")).to_contain_text("removed")
    until(lambda: lab.ink("tracks"))
    assert lab.python(value="service.started['speeding'].element.open") == "SOG > 28"
