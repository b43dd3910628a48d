"""Opens the callbacks that were pickled up to 578b905, which held a metric for each stage and loader."""

from typing import Any


class Fields:
    """Holds those of a class that is gone."""


Stream = Streams = Training = Fields


def arguments_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Those that the callback was made with, but for `best`. Its logbook holds that."""
    keys, reporter, tuner, streams = (fields[name] for name in ("_keys", "_reporter", "_tuner", "_streams"))
    stages = list(streams._templates)
    return {
        "metric": fields["_template"],
        "extract": streams._extract,
        "key": keys._pattern,
        "name": keys.prefix[:-1],
        "stages": None if "train" in stages and not fields["_expects_training"] else stages,
        "tune_threshold": tuner and tuner.score,
        "per_class": fields["_per_class"],
        "prog_bar": fields["_prog_bar"],
        "figures": fields["_drawn"],
        "figures_every_n_epochs": fields["_draw_every"],
        "verbose": fields["_verbose"],
        "report_dir": reporter.folder,
        "show": reporter._show,
    }
