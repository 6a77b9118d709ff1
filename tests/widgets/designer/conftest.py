import pandas as pd
import pytest

from geostreamz_widgets.shared import timer
from tests.widgets.designer.driver import DesignerDriver


@pytest.fixture
def driver(service, folder, monkeypatch):
    monkeypatch.setattr(timer, "add", lambda *_, **__: None)
    rows = [{"id": "a", "time": f"2024-01-01T00:00:0{n}", "lon": 0.5 + n, "lat": 0.5, "n": n} for n in range(4)]
    pd.DataFrame(rows).to_csv("fixes.csv", index=False)
    driver = DesignerDriver(service)
    yield driver
    driver.designer.close()
