from tests.server.client import SHOP

RESEND = "/services/shop/rejects/trades/resend"


def test_rejects_are_sent_again_as_they_are_or_mended(api):
    api.run("shop", SHOP)
    api.ok("POST", "/services/shop/inputs/trades/events", [{"n": 1.5}, {"n": "many"}])
    api.counted("shop", "trades", 2)
    api.ok("PUT", "/services/shop", SHOP.replace("long", "double"))
    assert api.ok("POST", RESEND) == {"resent": 2}
    assert api.counted("shop", "trades", 4)["rejected"] == 3
    assert "array of objects" in api.refused(400, "POST", RESEND, "[1, ")
    assert api.ok("POST", RESEND, [{"n": 9}]) == {"resent": 1}
    assert api.counted("shop", "log", 2)["in"] == 2
    assert api.get("/services/shop/rejects") == []
    api.refused(404, "POST", RESEND.replace("trades", "trade"))
    api.ok("PUT", "/services/shop/state?value=stopped")
    api.refused(409, "POST", RESEND)
