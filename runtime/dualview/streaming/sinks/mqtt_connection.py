"""One connection to an MQTT broker."""

import ssl
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from dualview.errors import get_first_line
from dualview.streaming.sinks.broker import Broker
from dualview.system import tls

KEEPALIVE_SECONDS = 5  # a broker publishes the last will after 1.5 times this interval
CONNECT_TIMEOUT_SECONDS = 30
MAX_INFLIGHT_MESSAGES = 20  # paho would queue any further messages internally
UNSUPPORTED_PROTOCOL_VERSION = 132  # an MQTT 5 reason code


class Message(NamedTuple):
    topic: str
    payload: str | bytes
    retain: bool = True


class MqttConnection:
    """A single-use connection that publishes with QoS 1.

    It never reconnects, because paho would resend unacknowledged messages after newer ones.

    Args:
        broker: The broker's address and credentials.
        client_id: The MQTT client identifier.
        version: The protocol version to request.
        condition: Protects the attributes, and is notified when one changes.
        on_acknowledgement: Called for each acknowledged message, with the reason if the broker
            rejected it, and otherwise with None.
    """

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        version: MQTTProtocolVersion,
        condition: threading.Condition,
        on_acknowledgement: Callable[[str | None], None],
    ) -> None:
        self.broker = broker
        self.condition = condition
        self.on_acknowledgement = on_acknowledgement
        self.is_accepted = False
        self.error = ""
        self.may_need_older_version = False
        self.inflight_messages: deque[Message] = deque()  # a broker acknowledges them in order
        self.max_inflight_count = MAX_INFLIGHT_MESSAGES
        self.client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=version, reconnect_on_failure=False
        )
        self.client.on_connect = self.on_connect
        self.client.on_disconnect = self.on_disconnect
        self.client.on_publish = self.on_publish

    def open(self, last_will: Message) -> None:
        """Connect, and block until either `is_accepted` or `error` is set."""
        self.client.will_set(last_will.topic, last_will.payload, qos=1, retain=True)
        if self.broker.user:
            self.client.username_pw_set(self.broker.user, self.broker.password)
        try:
            if self.broker.uses_tls:
                self.client.tls_set_context(
                    tls.create_ssl_context(tls.get_trust_file(), check_name=True)
                )
            self.client.connect(self.broker.host, self.broker.port, KEEPALIVE_SECONDS)
        except ssl.SSLCertVerificationError as error:
            self.error = (
                f"its certificate is not trusted ({error.verify_message.rstrip('.')}); "
                "set SSL_CERT_FILE to a file of trusted certificates"
            )
        except OSError as error:
            self.error = f"cannot connect: {get_first_line(error)}"
        else:
            self.client.loop_start()
            with self.condition:
                if not self.condition.wait_for(
                    lambda: self.is_accepted or self.error, CONNECT_TIMEOUT_SECONDS
                ):
                    self.error = f"no response to CONNECT within {CONNECT_TIMEOUT_SECONDS} s"

    def has_capacity(self) -> bool:
        return len(self.inflight_messages) < self.max_inflight_count

    def publish(self, message: Message) -> None:
        """Publish `message`.

        The caller must not hold `condition`. paho holds its own lock in the callbacks, which
        acquire `condition`, so the opposite lock order could deadlock.
        """
        with self.condition:
            self.inflight_messages.append(message)
        self.client.publish(message.topic, message.payload, qos=1, retain=message.retain)

    def subscribe(self, topic: str, on_payload: Callable[[bytes], None]) -> None:
        self.client.on_message = lambda _client, _data, message: on_payload(bytes(message.payload))
        self.client.subscribe(topic)

    def close(self) -> None:
        self.client.disconnect()
        self.client.loop_stop()

    def on_connect(
        self, client: Client, user_data: Any, flags: Any, reason: Any, properties: Any
    ) -> None:
        with self.condition:
            if reason.is_failure:
                self.error = f"connection rejected: {reason}"
                self.may_need_older_version = reason.value == UNSUPPORTED_PROTOCOL_VERSION
            else:
                self.is_accepted = True
                broker_limit = getattr(properties, "ReceiveMaximum", MAX_INFLIGHT_MESSAGES)
                self.max_inflight_count = min(broker_limit, MAX_INFLIGHT_MESSAGES)
            self.condition.notify_all()

    def on_disconnect(
        self, client: Client, user_data: Any, flags: Any, reason: Any, properties: Any
    ) -> None:
        with self.condition:
            if not self.error:
                has_reason = flags.is_disconnect_packet_from_server and reason.is_failure
                self.error = f"disconnected: {reason}" if has_reason else "connection lost"
                # Some brokers close the socket on an MQTT 5 request, without a reason code.
                self.may_need_older_version = not self.is_accepted
            self.condition.notify_all()

    def on_publish(
        self, client: Client, user_data: Any, message_id: int, reason: Any, properties: Any
    ) -> None:
        with self.condition:
            self.inflight_messages.popleft()
            self.on_acknowledgement(str(reason) if reason.is_failure else None)
            self.condition.notify_all()
