HOSTILE = "<img src=x onerror=window.hacked=1>"
CELL = """
import geostreamz as gs, geostreamz_widgets as gw
service = gs.Service("made")
vans = gs.inputs.Movers(count=3, area=[4, 52, 5, 53])
flow = service.input(gs.inputs.Generator(movers=vans, fields={"kmh": "speed_mps * 3.6"}, rate=1, seed=1))
kept = flow.output(gs.outputs.Memory(last=1))
service.start()
gw.GeneratorPanel(flow)
"""


def test_a_field_is_added_and_the_rate_is_changed_by_keyboard(lab):
    from playwright.sync_api import expect

    lab.open("generator")
    lab.run(CELL)
    panel, keyboard = lab.page.get_by_role("group", name="Generator"), lab.page.keyboard
    expect.set_options(timeout=30_000)
    expect(panel.get_by_label("First rows")).to_contain_text("mover-3")
    panel.get_by_role("button", name="Add field").press("Enter")
    keyboard.type("note")
    keyboard.press("Tab")
    keyboard.type("randum(1)")
    expect(panel.get_by_role("listitem").last).to_contain_text("randum")
    expect(panel.get_by_role("button", name="Apply")).to_be_disabled()
    keyboard.press("Control+A")
    keyboard.type(f"'{HOSTILE}'")
    expect(panel.get_by_label("First rows")).to_contain_text(HOSTILE)
    expect(panel.get_by_role("listitem").last).to_contain_text("string")

    for key in ["ArrowUp", "ArrowDown", *["ArrowRight"] * 7, "ArrowLeft"]:
        panel.get_by_label("Change rate now").press(key)
    expect(panel.get_by_label("Rate", exact=True)).to_have_value("100")
    lab.page.wait_for_function(r"/Measured: \d{2,3}[. ]/.test(document.querySelector('.gsz-generator').textContent)")

    panel.get_by_role("button", name="Apply").press("Enter")
    expect(panel).to_contain_text("Applied to the running service")
    lab.python("import time\nwhile 'note' not in kept.to_pandas() or kept.to_pandas().empty: time.sleep(0.05)")
    assert lab.python("service.stop()", value="kept.to_pandas().note.tolist()") == [HOSTILE]
    assert not lab.page.evaluate("window.hacked")
    assert not lab.errors
