"""A Kafka cluster: the options that reach it, and what librdkafka's errors mean."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import SecretStr, field_validator, model_validator

from geostreamz.connectors.net.listeners import check_password_is_private
from geostreamz.connectors.net.tls import BrokerTls
from geostreamz.contracts.link_errors import PASSING_LOOKUP, LinkError
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import Pairs, revealed
from geostreamz.extras import needed
from geostreamz.locations import VARIABLE, is_confined
from geostreamz.messages import Error
from geostreamz.options import Options

SECONDS_TO_ANSWER = 10.0
_SECRET = re.compile(r".*(password|secret|passphrase|key\.pem|\.config)")
# With their aliases, and with the prefix under which librdkafka also takes a topic's settings.
_OURS = re.compile(
    r"(topic\.)?(bootstrap\.servers|metadata\.broker\.list|group\.id|auto\.offset\.reset|enable\.auto\.offset\.store"
    r"|enable\.auto\.commit|auto\.commit\.enable|enable\.partition\.eof|acks|request\.required\.acks"
    r"|enable\.idempotence|delivery\.report\.only\.error|transactional\.id"
    r"|enable\.ssl\.certificate\.verification|ssl\.endpoint\.identification\.algorithm)"
)
# Others name files, plug-ins and commands, or log in as this machine.
_TUNING = re.compile(
    r"[a-z.]+\.(ms|bytes|kbytes|messages|size)|client\.(id|rack)|compression\.(type|codec|level)|isolation\.level"
    r"|partitioner|partition\.assignment\.strategy|retries|broker\.address\.family"
)


class KafkaCluster(Options):
    """The options that say how to reach a cluster."""

    brokers: Names
    """One broker or several, each as ``host:port``."""
    username: str | None = None
    """Who to log in as, with SASL."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How to log in."""
    tls: BrokerTls = None
    """Use TLS: true, or the files of a private CA and of a client certificate. With false, a password is sent bare."""
    settings: Pairs | None = None
    """More of librdkafka's settings, by its names for them."""

    @field_validator("settings")
    @classmethod
    def _guard(cls, settings: Mapping[str, str | SecretStr] | None) -> Mapping[str, str | SecretStr] | None:
        guarded = dict(settings or {})
        for name, value in guarded.items():
            if _OURS.fullmatch(name):
                raise Error(f"{name!r} is set by geostreamz, whose guarantees rest on it. Leave it out.")
            if is_confined() and not _TUNING.fullmatch(name):
                raise Error(f"{name!r} cannot be set through the API, which takes only settings such as linger.ms.")
            if isinstance(value, str) and _SECRET.fullmatch(name) and not VARIABLE.search(value):
                guarded[name] = SecretStr(value)
        return guarded or None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not self.brokers or not all(self.brokers):
            raise Error("brokers: give at least one, as host:port.")
        if "@" in self.place:  # not quoted, since it may hold a password
            raise Error("brokers: each should be host:port alone. A login goes in 'username' and 'password'.")
        if bool(self.username) != bool(self.password):
            raise Error("give both 'username' and 'password', or neither.")
        _check_login(self, self.place)
        return self

    @property
    def place(self) -> str:
        """The brokers, as written."""
        return ",".join(self.brokers)


class KafkaLink:
    """A consumer or a producer, and what has gone wrong with it. librdkafka reconnects by itself."""

    def __init__(
        self, cluster: KafkaCluster, kind: Literal["Consumer", "Producer"], settings: Mapping[str, Any]
    ) -> None:
        self.kafka = kafka = needed("confluent_kafka", "kafka")
        self.codes = kafka.KafkaError
        self._place = cluster.place
        self.cluster_id: str | None = None
        """What the cluster calls itself, once it has answered."""
        self._errors: dict[int, Any] = {}
        errors = self._errors  # a callback that held the link would keep its client's threads alive
        given = {name: revealed(value) for name, value in (cluster.settings or {}).items()}
        try:
            self.client = getattr(kafka, kind)(
                {**_settings(cluster), **settings, **given},
                error_cb=lambda error: errors.update({error.code(): error}),
            )
        except kafka.KafkaException as error:
            raise Error(f"settings: {error.args[0].str()}") from None

    @property
    def is_in_doubt(self) -> bool:
        """Whether every broker has been lost since one last answered."""
        return self.codes._ALL_BROKERS_DOWN in self._errors or self.codes._FATAL in self._errors

    def partitions(self, topic: str) -> list[int]:
        """Ask for a topic's partitions, or raise why they cannot be had. This polls, so call it before subscribing."""
        for timeout in (0.25, 1, SECONDS_TO_ANSWER):
            if (found := self.ask(topic, timeout)) is not None:
                return found
            self.client.poll(0)
            if self.is_in_doubt:
                break
        raise self.trouble()

    def ask(self, topic: str, timeout: float) -> list[int] | None:
        """Return a topic's partitions, or None if no broker answers in time."""
        try:
            answer = self.client.list_topics(topic, timeout)
        except self.kafka.KafkaException:
            return None
        self.cluster_id, found = answer.cluster_id, answer.topics[topic]
        if found.error:
            raise self.explained(found.error, topic)
        self._errors.clear()
        return sorted(found.partitions)

    def at(self, topic: str, partition: int, offset: int | None = None, epoch: int | None = None) -> Any:
        """Return a ``TopicPartition``. `epoch` is the leader's, by which a log that was cut back is noticed."""
        offset = self.kafka.OFFSET_INVALID if offset is None else offset
        return self.kafka.TopicPartition(topic, partition, offset, leader_epoch=-1 if epoch is None else epoch)

    def explained(self, error: Any, topic: str | None = None) -> LinkError:
        """Explain an error that the cluster gave."""
        if error.code() in (self.codes.UNKNOWN_TOPIC_OR_PART, self.codes._UNKNOWN_TOPIC) and topic:
            return LinkError(f"{self._place} has no topic {topic!r}. Check its name, or create it.", passing=False)
        if error.code() == self.codes._AUTO_OFFSET_RESET:
            return LinkError(f"{self._place} no longer has the messages of {topic!r} that were to be read next.")
        lasting = "AUTH" in error.name() or error.code() == self.codes.TOPIC_EXCEPTION
        subject = f" for the topic {topic!r}" if topic else ""
        return LinkError(f"{self._place} failed{subject}: {error.str().rstrip('.')}.", passing=not lasting)

    def trouble(self) -> LinkError:
        """Explain why no broker answers."""
        codes = self.codes
        for code, advice in (
            (codes._AUTHENTICATION, "Check 'username', 'password' and 'mechanism'."),
            (codes._SSL, "Check 'tls'. If the cluster has a private CA, set tls: {ca: FILE}."),
            (codes._RESOLVE, "Check its spelling."),
        ):
            if code in self._errors:
                text = f"{self._errors[code].str().rstrip('.')}."
                return LinkError(text) if PASSING_LOOKUP.search(text) else LinkError(f"{text} {advice}", passing=False)
        detail = f" ({self._errors[codes._TRANSPORT].str()})" if codes._TRANSPORT in self._errors else ""
        return LinkError(f"no broker of {self._place} can be reached{detail}.")


def _check_login(cluster: KafkaCluster, brokers: str) -> None:
    """SCRAM never sends the password itself."""
    if cluster.password and cluster.mechanism == "PLAIN" and "security.protocol" not in (cluster.settings or {}):
        for broker in brokers.split(","):
            check_password_is_private(re.sub(r":\d+$", "", broker.strip()).strip("[]"), cluster.tls)


def _settings(cluster: KafkaCluster) -> dict[str, Any]:
    _check_login(cluster, revealed(cluster.place))
    protocol = ("SASL_" if cluster.username else "") + ("SSL" if cluster.tls else "PLAINTEXT")
    settings = {
        "bootstrap.servers": revealed(cluster.place),
        "client.id": "geostreamz",
        "security.protocol": protocol,
        "ssl.endpoint.identification.algorithm": "https",
        "socket.keepalive.enable": True,
        "log_level": 0,  # it would print to the notebook what the health state says
    }
    if cluster.username and cluster.password:
        settings["sasl.mechanism"] = cluster.mechanism
        settings |= {"sasl.username": revealed(cluster.username), "sasl.password": revealed(cluster.password)}
    if tls := cluster.tls:
        files = {"ca": tls.ca, "certificate": tls.cert, "key": tls.key or tls.cert}
        settings |= {f"ssl.{name}.location": str(file.existing_file()) for name, file in files.items() if file}
    return settings
