"""In the `state_dict` of a collection that 578b905 had fused, only the first member of each count saved it."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

from torch_confmat._tallies.snapshot import STATE_KEYS


def give_each_member_its_count(state_dict: dict[str, Any], countings: Mapping[str, Hashable]) -> None:
    """`countings` says how each fused member counts, by the prefix of its keys."""
    savers: dict[Hashable, str] = {}
    for prefix, counting in countings.items():
        if prefix + "header" in state_dict and _is_of_several_members(state_dict[prefix + "header"]):
            savers.setdefault(counting, prefix)
    for prefix, counting in countings.items():
        if counting in savers and prefix + "header" not in state_dict:
            saved = {key: savers[counting] + key for key in STATE_KEYS}
            state_dict.update(
                {prefix + key: state_dict[theirs] for key, theirs in saved.items() if theirs in state_dict}
            )


def _is_of_several_members(header: Any) -> bool:
    """Later releases say in the header that the counts are one metric's own."""
    try:
        return "own" not in json.loads(header.cpu().numpy().tobytes())
    except (AttributeError, ValueError):
        return False  # the member that loads it says what is wrong
