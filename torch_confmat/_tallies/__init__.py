"""Whatever is kept beside the counts: one file and one row each. The names are part of the stored formats."""

from torch_confmat._tallies.calibration import CalibrationTally
from torch_confmat._tallies.curves import CurvesTally
from torch_confmat._tallies.exact_match import ExactMatchTally
from torch_confmat._tallies.groups import GroupsTally
from torch_confmat._tallies.mistakes import MistakesTally
from torch_confmat._tallies.protocol import Tally
from torch_confmat._tallies.ranks import RanksTally
from torch_confmat._tallies.samples import SamplesTally
from torch_confmat._tallies.span_errors import SpanErrorsTally

TALLIES: dict[str, type[Tally]] = {
    "mistakes": MistakesTally,
    "exact_match": ExactMatchTally,
    "ranks": RanksTally,
    "curves": CurvesTally,
    "calibration": CalibrationTally,
    "groups": GroupsTally,
    "samples": SamplesTally,
    "span_errors": SpanErrorsTally,
}
