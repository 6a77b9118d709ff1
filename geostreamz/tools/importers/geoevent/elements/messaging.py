"""Converts the transports for Kafka, MQTT and mail, and the ``${field}`` in their texts."""

import re
from email.utils import parseaddr

from geostreamz.messages import Error
from geostreamz.tools.importers.geoevent.credentials import host
from geostreamz.tools.importers.geoevent.export import Settings
from geostreamz.tools.importers.geoevent.names import slug
from geostreamz.tools.importers.geoevent.service_file import Entry, TypedFlow
from geostreamz.tools.importers.geoevent.task import ElementConversion

KNOWN = {
    "Kafka": "bootstrap zkConnect topic groupId numThreads partitions replicas",
    "MQTT": "host topic qos username password retain",
    "SMTP": "host port authentication username password protocol from to cc bcc subject",
}
"""The settings of each transport that are accounted for."""
_TEMPLATES = {"mqtt": ("topic",), "email": ("to", "cc", "bcc", "subject", "body")}
_BROKER = re.compile(r"(?i)(?:(tcp|ssl)://)?([\w.-]+)(?::(\d+))?/?")


def kafka_input(transport: Settings, task: ElementConversion) -> Entry:
    """Return a consumer. Each service has a group of its own, since each is to get every event."""
    group = _literal(transport, "groupId") if transport.get("groupId") else f"geostreamz-{slug(task.label)}"
    if (first := task.shared.kafka_groups.setdefault(group, task.file.name)) != task.file.name:
        task.notes.append(f"The service {first} has the group {group}, and two in one group would each get a part.")
        group = f"{group}-{task.file.name}"
    task.notes.append(f"If the brokers have no position for the group {group}, it begins with new messages.")
    topics = [topic.strip() for topic in _literal(transport, "topic").split(",")]
    return _kafka(transport, task) | {"topics": topics, "group": group, "start": "latest"}


def kafka_output(transport: Settings, task: ElementConversion) -> Entry:
    """Return a producer."""
    task.notes.append("Messages are keyed by track id.")
    if transport.get("partitions") or transport.get("replicas"):
        task.notes.append("It does not create the topic, so its partitions and replicas are not carried over.")
    return _kafka(transport, task) | {"topic": _literal(transport, "topic")}


def _kafka(transport: Settings, task: ElementConversion) -> Entry:
    brokers = [broker.strip() for broker in transport.get("bootstrap").split(",")]
    if all(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\]):\d+", broker) for broker in brokers):
        return {"type": "kafka", "brokers": brokers}
    variable = task.shared.credentials.variable(
        task.label, "brokers", f"The Kafka brokers of {task.label}, as host:port. ZooKeeper's address will not do."
    )
    task.notes.append(f"The export names no broker, so it reads them from {variable}.")
    return {"type": "kafka", "brokers": variable}


def mqtt_input(transport: Settings, task: ElementConversion) -> Entry:
    """Return a subscriber."""
    return _mqtt(transport, task) | {"topics": _literal(transport, "topic")}


def mqtt_output(transport: Settings, task: ElementConversion) -> Entry:
    """Return a publisher, whose topic is yet to go through `with_templates`."""
    if "${" in transport["topic"]:
        task.notes.append("A / in a field's value is escaped, and adds no level to the topic.")
    return _mqtt(transport, task) | {"topic": transport["topic"], "retain": transport.is_on("retain")}


def _mqtt(transport: Settings, task: ElementConversion) -> Entry:
    if not (found := _BROKER.fullmatch(transport["host"])):
        raise Error("its host is not written as tcp://HOST:PORT or ssl://HOST:PORT.")
    qos = transport.choice("qos", {"0": 0, "1": 1, "2": 2, "": 0})
    if qos == 2:
        task.notes.append("It has QoS 1, not 2, so a lost connection may repeat a message.")
    # The add-on speaks no later version, so the broker may not either.
    entry: Entry = {"type": "mqtt", "host": found[2], "version": "3.1.1", "qos": min(qos, 1)}
    entry |= {"port": int(found[3])} if found[3] else {}
    entry |= _login(task, *filter(transport.get, ("username", "password")))
    if (found[1] or "").lower() == "ssl":
        return entry | {"tls": True}
    if "password" in entry:
        task.notes.append("Its password is sent unencrypted, as in GeoEvent. If the broker has TLS, set tls: true.")
        return entry | {"tls": False}
    return entry


def mail_output(adapter: Settings, transport: Settings, task: ElementConversion) -> Entry:
    """Return an email output, whose texts are yet to go through `with_templates`."""
    if adapter.kind != "MessageFormatter":
        raise Error(f"its mails are written by the adapter {adapter.kind}, and only MessageFormatter converts.")
    way = transport.choice(
        "authentication", {"Anonymous": "", "Password": "password", "TLS": "tls", "SSL": "ssl", "": ""}
    )
    entry: Entry = {"type": "email", "host": host(transport["host"])}
    entry["port"] = transport.number("port") if transport.get("port") else 25
    if transport.choice("protocol", {"smtp": False, "smtps": True, "": False}) or way == "ssl":
        entry["security"] = "tls"
    elif way == "tls":
        entry["security"] = "starttls"
    else:
        task.notes.append("It demands STARTTLS of a server on another machine. If that has none, set security: none.")
    entry |= _login(task, "username", "password") if way else {}
    entry |= {"sender": _literal(transport, "from"), "to": _addresses(transport["to"])}
    entry |= {name: _addresses(transport.get(name)) for name in ("cc", "bcc") if transport.get(name)}
    entry |= {"subject": transport.get("subject"), "body": adapter.get("textMessage")}
    task.notes.append("It sends at most 60 mails an hour, unless you set at_most. Dates are written in ISO 8601.")
    return entry | ({"html": True} if "html" in adapter.get("mimeType").lower() else {})


def _addresses(text: str) -> list[str]:
    parts = filter(None, map(str.strip, re.findall(r'(?:"[^"]*"|[^,;\n])+', text)))
    return [part if "${" in part else parseaddr(part)[1] or part for part in parts]


def _login(task: ElementConversion, *names: str) -> Entry:
    return {name: task.shared.credentials.variable(task.label, name) for name in names}


def _literal(transport: Settings, name: str) -> str:
    """Return a setting that names no field, which here would be taken for an environment variable."""
    if "${" in transport[name]:
        raise Error(f"its {name} is made from each event's fields, and is fixed here.")
    return transport[name]


def with_templates(entry: Entry, source: TypedFlow, task: ElementConversion) -> Entry:
    """Return an output with ``{field}`` for each ``${field}`` or ``${TAG}`` of GeoEvent's."""

    def part(found: re.Match[str]) -> str:
        if found[1] == "$DEFINITION_NAME" and source.called:
            return source.called.replace("{", "{{").replace("}", "}}")
        return f"{{{task.operands(source).field(found[1])}}}" if found[1] else found[0] * 2

    def template(text: str) -> str:
        if "${" in (written := re.sub(r"\$\{([^{}]+)\}|[{}]", part, text)):
            raise Error("one of its texts has a $ just before a field or a brace, which would name a variable here.")
        return written

    texts = {name: entry[name] for name in _TEMPLATES.get(entry["type"], ()) if name in entry}
    return entry | {
        name: list(map(template, text)) if isinstance(text, list) else template(text) for name, text in texts.items()
    }
