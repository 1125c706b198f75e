"""Format 2 to 3, for what a bridge's run keeps of its fields."""

from typing import Any

from hsidsl.runtime.runs.migrations.contents import Contents

Json = dict[str, Any]


def migrate(contents: Contents) -> None:
    contents.record["choices"]["transforms"] = {}  # every channel was plainly standardised
    contents.record["digest"] = "literal:" + contents.record["digest"]
    # A checkpoint has no facts: training fits the sides to the data again.
    for side in contents.record.get("facts", {}).get("sides", {}).values():
        side["observation"] = _observation(side)
        for layout in side["layouts"]:
            layout["literal"] = True
        for channel in side["scales"]:
            channel["transform"] = _transform(channel)
        for envelope in side["envelopes"]:
            envelope["most_missing"] = min(1.25 * envelope["missing"] + 0.05, 0.5 + envelope["missing"] / 2)


def _transform(channel: Json) -> Json:
    scale, values = {key: channel.pop(key) for key in ("mean", "std")}, channel.pop("values")
    return scale | ({"kind": "two_values", "values": values} if values else {"kind": "standardise"})


def _observation(side: Json) -> Json:
    noise = {"std": side.pop("noise"), "scalar": [channel["scalar"] for channel in side["scales"]]}
    sensors = side.pop("sensors")
    if sensors is None:
        return {"kind": "whole_field", "noise": noise}
    if sensors["positions"] is None:
        return {"kind": "random_sensors", "noise": noise, "count": sensors["count"]}
    return {"kind": "fixed_sensors", "noise": noise, "trained": side["grid"], **sensors}
