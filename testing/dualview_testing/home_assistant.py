"""Validate an MQTT discovery payload from stdin against Home Assistant's schemas.

Run it with Home Assistant's interpreter. It prints each sensor template's rendered value.
"""

import asyncio
import importlib
import json
import sys
import tempfile

from homeassistant.components.mqtt import discovery, schemas
from homeassistant.core import HomeAssistant


async def main(topic, label_message):
    assert discovery.TOPIC_MATCHER.match(topic.removeprefix("homeassistant/"))
    hass = HomeAssistant(tempfile.gettempdir())
    device = json.load(sys.stdin)
    discovery._replace_all_abbreviations(device)
    schemas.DEVICE_DISCOVERY_SCHEMA(device)
    for component in device.pop("components").values():
        platform = component.pop("platform")
        module = importlib.import_module(f"homeassistant.components.mqtt.{platform}")
        config = module.DISCOVERY_SCHEMA(component | device)
        # The schemas drop unknown keys, which would hide a misspelt key.
        assert (component | device).keys() <= config.keys()
        if platform == "sensor":
            for name in ("value_template", "json_attributes_template"):
                config[name].hass = hass
                print(config[name].async_render_with_possible_json_value(label_message))


asyncio.run(main(*sys.argv[1:]))
