"""Metrics that 193c3c9 pickled, which held their settings in attributes of their own."""

from typing import Any

_OLD = ("_rules", "_names", "_keep_mistakes", "_scores", "_single", "_average", "_policy", "_backend", "on_invalid")


def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    if "_settings" in fields:
        return fields
    rules, names, keep_mistakes, scores, single, average, policy, backend, on_invalid = (fields[name] for name in _OLD)
    settings = {
        "task": rules.layout.kind,
        "num_classes": rules.layout.size,
        "class_names": names,
        "scores": scores[0] if single else scores,
        "average": average,
        "ignore_index": rules.ignore_index,
        "class_dim": rules.class_dim,
        "zero_division": policy.zero_division,
        "on_invalid": on_invalid,
        "backend": backend,
        "beta": policy.beta,
        "weighted": rules.weighted,
        "exclude_from_average": () if rules.layout.kind == "binary" else policy.excluded,
        "keep_mistakes": keep_mistakes,
        "from_logits": rules.from_logits,
        "threshold": rules.thresholds or None,
    }
    return {name: value for name, value in fields.items() if name not in (*_OLD, "_identity")} | {"_settings": settings}
