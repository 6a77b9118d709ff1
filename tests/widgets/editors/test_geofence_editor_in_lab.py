"""The editor and its map in JupyterLab, by mouse and keyboard."""

import itertools
import math

import pytest

from tests.scenes import until

HOSTILE = "<img src=x onerror=window.hacked=1>"
SETUP = """
import shapely, streamz
import geostreamz as gs, geostreamz_widgets as gw

def port(name):
    global service, zones, feed, seen, boats
    feed, zones, seen = streamz.Stream(), gs.Geofences(), gs.outputs.Memory(last=99)
    fields = {"id": "string", "x": "double", "y": "double", "course": "double"}
    service, boat = gs.Service(name), gs.Definition(fields=fields, track_id="id", geometry={"x": "x", "y": "y"})
    boats = service.input(gs.inputs.Streamz(feed), boat)
    boats.geofence(zones).output(seen)
    service.start()

def send(x, y, id="tug", course=None):
    feed.emit({"id": id, "x": x, "y": y, "course": course})
"""
METRES_IN_A_PIXEL = 40_075_017 / 256 / 2**12  # on the equator, at zoom 12
_names = (f"port{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def tab(new_lab):
    lab = new_lab()
    lab.open("fences")
    lab.python(SETUP)
    yield lab
    lab.close()


@pytest.fixture
def lab(tab):
    """An editor on a running service, with one boat in the middle of its map."""
    tab.page.evaluate("document.querySelector('.gsz-fence-editor')?.classList.add('old')")
    options = "center=(0, 0), zoom=12, heading='course', trail=9"
    tab.run(f"port({next(_names)!r})\neditor = gw.GeofenceEditor(service, {options})\nsend(0, 0)\neditor")
    tab.page.locator(".gsz-fence-editor:not(.old)").get_by_text("No fences yet").wait_for()
    until(lambda: tab.ink("tracks"))
    yield tab
    tab.python("service.stop()")
    assert not [error for error in tab.errors if "gsz" in error or "data:text/javascript" in error or ".pm" in error]


def at(lab, x, y):
    box = lab.page.locator(".leaflet-container").bounding_box()
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def draw(lab, tool, *places):
    lab.page.get_by_role("button", name=tool, exact=True).click()
    for place in places:
        lab.page.mouse.move(*at(lab, *place), steps=3)
        lab.page.mouse.click(*at(lab, *place))
    lab.page.locator(".gsz-grip").wait_for()


def drag(lab, start, end):
    lab.page.mouse.move(*at(lab, *start), steps=2)
    lab.page.mouse.down()
    lab.page.mouse.move(*at(lab, *end), steps=4)
    lab.page.mouse.up()


def transitions(lab):
    return lab.python(value="[' '.join(row) for row in seen.to_pandas()[['transition', 'fence', 'cause']].values]")


def pixels(lab):
    """Return the west, south, east and north of the one fence, in pixels from the middle."""
    return [edge * 256 * 2**12 / 360 for edge in lab.python(value="next(iter(zones)).shape.bounds")]


def test_a_polygon_is_drawn_named_reshaped_deleted_and_restored(lab):
    draw(lab, "Polygon", (-80, 60), (80, 60), (0, -90), (-80, 60))
    until(lambda: transitions(lab) == ["enter fence 1 fence_changed"])
    until(lambda: lab.ink("occupancy"))
    lab.page.keyboard.type(HOSTILE + "\n")
    lab.page.get_by_role("option", name=HOSTILE).wait_for()
    drag(lab, (0, -90), (0, 20))
    until(lambda: transitions(lab)[-1] == f"exit {HOSTILE} fence_changed")
    assert pixels(lab) == pytest.approx([-80, -60, 80, -20], abs=2)
    lab.page.get_by_role("button", name="Delete fence").click()
    until(lambda: not lab.ink("fences") and lab.python(value="len(zones)") == 0)
    lab.page.get_by_role("button", name="Undo").click()
    until(lambda: lab.python(value="[each.name for each in zones]") == [HOSTILE])
    assert lab.page.evaluate("window.hacked") is None


def test_a_rectangle_is_resized_and_moved(lab):
    draw(lab, "Rectangle", (40, -40), (120, 40))
    drag(lab, (120, 40), (140, 80))
    until(lambda: pixels(lab) == pytest.approx([40, -80, 140, 40], abs=2))
    grip = "document.querySelector('.gsz-grip').getBoundingClientRect().x + 11"
    until(lambda: abs(lab.page.evaluate(grip) - at(lab, 90, 20)[0]) < 2)
    drag(lab, (90, 20), (10, 20))
    until(lambda: transitions(lab) == ["enter fence 1 fence_changed"])
    assert pixels(lab) == pytest.approx([-40, -80, 60, 40], abs=2)
    assert lab.page.locator("[role=option][data-shape=rectangle]").count() == 1


def test_a_circle_is_in_metres_and_is_resized_by_handle_and_by_number(lab):
    def radius():
        return lab.python(value="zones['fence 1'].circle.radius")

    draw(lab, "Circle", (-100, 0), (-40, 0))
    assert radius() == pytest.approx(60 * METRES_IN_A_PIXEL, rel=0.03)
    drag(lab, (-40, 0), (40, 0))
    until(lambda: transitions(lab) == ["enter fence 1 fence_changed"])
    assert radius() == pytest.approx(140 * METRES_IN_A_PIXEL, rel=0.03)
    box = lab.page.get_by_label("Radius (m)")
    until(lambda: float(box.input_value()) == radius())
    box.fill("-5")
    box.press("Enter")
    lab.page.locator(".gsz-fence-form").get_by_text("The radius should be above 0").wait_for()
    box.fill("500")
    box.press("Enter")
    until(lambda: radius() == 500 and len(transitions(lab)) == 2)


def test_the_keyboard_alone_draws_moves_and_deletes(lab):
    lab.page.get_by_role("button", name="Rectangle").press("Enter")
    lab.page.keyboard.press("Enter")
    lab.page.locator(".gsz-grip").press("ArrowRight")
    until(lambda: pixels(lab) == pytest.approx([-50, -50, 70, 50], abs=2))
    lab.page.keyboard.press("Delete")
    until(lambda: [line.split()[0] for line in transitions(lab)] == ["enter", "exit"])


def test_a_file_is_uploaded_and_saved(lab):
    lab.python("gs.Geofences({'far': shapely.box(10, 10, 11, 11)}).save('far.geojson')")
    lab.page.get_by_role("tab", name="Import").click()
    with lab.page.expect_file_chooser() as chooser:
        lab.page.get_by_role("button", name="Upload…").click()
    chooser.value.set_files(lab.server.folder / "far.geojson")
    lab.page.get_by_text("Imported 1 fence.").wait_for()
    lab.page.get_by_role("tab", name="Save").click()
    lab.page.get_by_label("File to save").fill("far.geojson")
    lab.page.keyboard.press("Enter")
    lab.page.get_by_role("button", name="Replace it").click()
    lab.page.get_by_text("Saved 1 fence to far.geojson.").wait_for()


def test_the_map_finds_follows_fits_and_switches_layers(lab):
    def centred_on(x):
        return math.dist(lab.python(value="editor.map.center"), (0, x)) < 0.01

    lab.python(f"editor.map.add_flow(boats.filter('x > 5'), name={HOSTILE!r}); send(2, 0, {HOSTILE!r})")
    lab.page.get_by_label("Find a track").press_sequentially("IMG\n")
    until(lambda: centred_on(2))
    lab.page.get_by_role("button", name=f"Following {HOSTILE}").wait_for()
    lab.python(f"send(2.01, 0, {HOSTILE!r}); send(2.1, 0, {HOSTILE!r}, 90)")
    until(lambda: centred_on(2.1) and lab.ink("paths"))
    lab.page.get_by_role("button", name="Fit to data").click()
    until(lambda: centred_on(1.05))
    lab.page.locator(".gsz-legend").get_by_text("Legend").click()
    lab.page.locator(".gsz-legend").get_by_role("checkbox").first.uncheck()
    until(lambda: not lab.ink("tracks") and not lab.ink("paths"))
    assert lab.page.evaluate("window.hacked") is None


def test_a_name_and_a_drag_both_hold_and_attributes_and_dates_are_set(lab):
    page = lab.page
    draw(lab, "Rectangle", (-80, -60), (80, 60))
    until(lambda: page.evaluate("document.activeElement.value") == "fence 1")
    page.keyboard.type("quay")
    before = lab.python(value="zones['fence 1'].shape.area")
    page.mouse.move(*at(lab, 80, 60))
    page.mouse.down()
    page.mouse.move(*at(lab, 160, 120), steps=2)
    page.mouse.up()
    until(lambda: lab.python(value="'quay' in zones and zones['quay'].shape.area") > 2 * before)
    page.get_by_label("Choose when it begins").fill("2026-07-04T20:00")
    page.get_by_label("New attribute's name").fill("depth")
    page.get_by_label("New attribute's value").fill("12")
    page.get_by_role("button", name="Add the attribute").click()
    attributes = "{name: str(value) for name, value in zones['quay'].attributes.items()}"
    until(lambda: lab.python(value=attributes) == {"active_from": "2026-07-04 20:00:00+00:00", "depth": "12"})
    page.locator(".gsz-flag", has_text="Not saved").wait_for()


def test_heights_and_hours_are_typed_in_the_form(lab):
    draw(lab, "Circle", (0, 0), (60, 0))
    form = lab.page.get_by_role("group", name="Selected fence")

    def fill(label, text):
        form.get_by_label(label, exact=True).fill(text)
        lab.page.keyboard.press("Enter")

    fill("Hours", "9 to 5")
    form.get_by_text("is not a set of hours").wait_for()
    fill("Hours", "1999 Mo-Fr 08:00-18:00")
    until(lambda: transitions(lab) == ["enter fence 1 fence_changed", "exit fence 1 fence_changed"])
    fill("Time zone", "Europe/Oslo")
    fill("Ceiling", "120")
    form.get_by_text("with its unit").wait_for()
    fill("Ceiling", "400 ft")
    limits = {"hours": "1999 Mo-Fr 08:00-18:00", "timezone": "Europe/Oslo", "ceiling": "400 ft"}
    until(lambda: lab.python(value="dict(zones['fence 1'].attributes)") == limits)
