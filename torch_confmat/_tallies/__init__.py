"""What a metric can keep beside the counts, such as top-k, losses, curves, groups and samples: one file each."""

from torch_confmat._tallies.base import Kind
from torch_confmat._tallies.calibration import Calibration
from torch_confmat._tallies.exact_match import ExactMatch
from torch_confmat._tallies.losses import Brier, LogLoss
from torch_confmat._tallies.mistakes import Mistakes
from torch_confmat._tallies.per_group import Groupings
from torch_confmat._tallies.roc_scores import Curves
from torch_confmat._tallies.samples import Samples
from torch_confmat._tallies.span_errors import SpanErrors
from torch_confmat._tallies.top_k import TopK, TopKByClass

TALLIES: list[Kind] = [
    Mistakes,
    ExactMatch,
    TopK,
    Curves,
    Calibration,
    Groupings,
    Samples,
    SpanErrors,
    LogLoss,
    Brier,
    TopKByClass,
]
