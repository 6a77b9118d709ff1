"""The output that ``--to`` stands for."""

from typing import Any
from urllib.parse import unquote, urlsplit

from geostreamz.contracts.output import Output
from geostreamz.formats.format import Format
from geostreamz.messages import Error
from geostreamz.outputs import Tcp, Udp
from geostreamz.service.files.yaml_file import parse_yaml
from geostreamz.service.model.element_types import model_for

FORMS = (
    "tcp://HOST:PORT, udp://HOST:PORT, an http or ws URL, mqtt://HOST/TOPIC, kafka://HOST:PORT/TOPIC, a path, "
    "or an output in YAML, as {type: tcp, port: 5565}"
)
_WEB = {"http": "webhook", "https": "webhook", "ws": "websocket", "wss": "websocket"}


def plain(text: str) -> Any:
    """Return the mapping that a text in braces stands for, or else the text."""
    return parse_yaml(text.encode()) if text.lstrip().startswith("{") else text


def output_for(text: str, format: Format | None) -> Output:
    """Return the output for a URL, a path or a mapping in YAML."""
    options = given if isinstance(given := plain(text), dict) else _options(text)
    if "type" not in options:
        raise Error("say what it is with 'type', as in {type: tcp, port: 5565}.")
    model = model_for("output", str(options.pop("type")).lower())
    output = model(**options | ({"format": format} if format else {}))
    assert isinstance(output, Output)
    return output


def takes_lines(output: Output) -> bool:
    """Tell whether it sends lines of text, and nobody has chosen their format."""
    return isinstance(output, Tcp | Udp) and "format" not in output.model_fields_set


def _options(text: str) -> dict[str, Any]:
    scheme, is_url, _ = text.lower().partition("://")
    if not is_url:
        if text.rpartition(":")[2].isdigit():
            raise Error(f"{text!r} looks like a port. Write it as tcp://HOST:PORT or udp://HOST:PORT.")
        return {"type": "geopackage" if scheme.endswith(".gpkg") else "file", "path": text}
    if scheme in _WEB:
        return {"type": _WEB[scheme], "url": text}
    try:
        url = urlsplit(text)
        host, port, topic = url.hostname, url.port, unquote(url.path[1:])
    except ValueError:
        raise Error("its host and port should be as in localhost:5565, with a port up to 65535.") from None
    if "@" in url.netloc or url.query or url.fragment:
        raise Error("a login and other options go in YAML, as {type: mqtt, host: H, topic: T, password: '${NAME}'}.")
    if scheme in ("tcp", "udp") and host and port and not topic:
        return {"type": scheme, "host": host, "port": port}
    if scheme in ("mqtt", "mqtts") and host and topic:
        return {"type": "mqtt", "host": host, "port": port, "topic": topic, "tls": scheme == "mqtts" or None}
    if scheme == "kafka" and host and topic:
        return {"type": "kafka", "brokers": url.netloc, "topic": topic}
    raise Error(f"it should be {FORMS}.")
