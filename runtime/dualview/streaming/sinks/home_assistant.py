"""Home Assistant's MQTT discovery message for a live source."""

import hashlib
import re
from typing import Any

from dualview.system.version import VERSION

STATUS_TOPIC = "homeassistant/status"
EVENT_TYPES = ["new", "update", "end"]


def build_discovery_message(source: str, topic: str) -> tuple[str, dict[str, Any]]:
    """Return the discovery topic of a source and the device configuration to retain there.

    Args:
        source: The name of the source.
        topic: The topic on which the source's labels are published.
    """
    slug = re.sub(r"[^A-Za-z0-9]+", "_", source).strip("_")[:32]
    device_id = f"dualview_{slug}_{hashlib.sha256(topic.encode()).hexdigest()[:8]}"
    components: dict[str, dict[str, Any]] = {
        "label": {
            "p": "sensor",
            "name": "Label",
            "state_topic": topic,
            # Home Assistant rejects a longer state.
            "value_template": "{{ (value_json.label or 'nothing known')[:255] }}",
            "json_attributes_topic": topic,
            "json_attributes_template": "{{ {'confidence': value_json.confidence} | tojson }}",
        },
        "visit": {
            "p": "event",
            "name": "Visit",
            "state_topic": f"{topic}/events",
            "event_types": EVENT_TYPES,
        },
        "picture": {
            "p": "image",
            "name": "Last visit",
            "image_topic": f"{topic}/picture",
            "content_type": "image/jpeg",
        },
    }
    return f"homeassistant/device/{device_id}/config", {
        "dev": {"ids": device_id, "name": f"Camera {source}" if source.isdecimal() else source},
        "o": {"name": "dualview", "sw": VERSION},
        "availability_topic": f"{topic}/available",
        "cmps": {
            name: {**component, "unique_id": f"{device_id}_{name}"}
            for name, component in components.items()
        },
    }
