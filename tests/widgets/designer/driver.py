"""The browser's part in a test of the Designer's kernel side."""

import json

import geostreamz_widgets as gw
from tests.scenes import until
from tests.widgets.parts import panel_of


class DesignerDriver:
    """A Designer, and the browser's part."""

    def __init__(self, service):
        self.designer = gw.Designer(service)

    def see(self):
        return json.loads(json.dumps(panel_of(self.designer).snapshot().content))

    def say(self, do=None, on=None, **more):
        if on:
            more["key"] = next(node["key"] for node in self.see()["graph"]["nodes"] if node["name"] == on)
        panel_of(self.designer).receive({"do": do, **more})
        return self.see()

    def add(self, kind, type, **values):
        now = self.say("add", kind=kind, type=type)
        for option, value in values.items():
            now = self.say("set", now["form"]["name"], option=option, value=value)
        return now

    def pane(self, name, tab):
        self.say("select", name)
        self.say("tab", tab=tab)
        return until(lambda: (pane := self.see()["pane"]) and not pane.get("busy") and pane)

    def column(self, name, tab, column):
        table = self.pane(name, tab)["table"]
        return [row[table["columns"].index(column)] for row in table["rows"]]

    def press(self, command):
        self.say(command=command)
        return until(lambda: (now := self.see()) and not now["doing"] and now)

    @property
    def links(self):
        return {name: list(map(str, logical.links)) for name, logical in self.designer.value.description.items()}


class Board:
    """A Designer in JupyterLab, worked with the mouse and the keyboard alone."""

    def __init__(self, lab, title=""):
        from playwright.sync_api import expect

        expect.set_options(timeout=30_000)
        self.expect, self.page = expect, lab.page
        self.node = lab.page.locator(".gsz-board", has=lab.page.locator(".gsz-title", has_text=title))

    def click(self, name):
        self.node.get_by_role("button", name=name, exact=True).click()

    def press(self, command):
        self.click(command.title())

    def face(self, name):
        return self.node.locator(
            ".gsz-face", has=self.page.get_by_text(name, exact=True).and_(self.page.locator(".gsz-box-name"))
        )

    def rows(self, name):
        return int(f"0{self.face(name).locator('.gsz-box-count').inner_text().partition(' row')[0]}")

    def add(self, kind, type, **values):
        self.click(f"Add {kind}")
        self.choose(kind, type, **values)

    def choose(self, kind, type, **values):
        self.click(f"{type} {kind}")
        self.expect(self.node.locator(".gsz-form-head")).to_contain_text(f"{type} {kind}")
        self.fill(**values)

    def fill(self, **values):
        for option, value in values.items():
            title = "URL" if option == "url" else option.capitalize().replace("_", " ")
            part = self.node.locator(".gsz-option", has=self.page.locator("label[for]").get_by_text(title, exact=True))
            box = part.locator("input, textarea, select").first
            if box.evaluate("box => box.tagName") == "SELECT":
                box.select_option(value)
                continue
            box.click()
            self.page.keyboard.press("Control+A")
            if value and isinstance(value[0], list):
                self.page.keyboard.insert_text(value[0][0])
                self.page.keyboard.press("Tab")
                value = value[0][1]
            self.page.keyboard.insert_text(value if isinstance(value, str) else "\n".join(value))
