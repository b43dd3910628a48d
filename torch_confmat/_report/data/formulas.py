"""Which scores the page can work out by itself, for a moved threshold or an opened group."""

from torch_confmat._scores.parse_name import Name
from torch_confmat._scores.score_table import SCORES

# Those that scores.js has. Any other score comes with its values, and the page says that it stays as it was counted.
IN_JAVASCRIPT = {
    *("accuracy", "balanced_accuracy", "mcc", "kappa", "kappa_linear", "kappa_quadratic"),
    *("precision", "recall", "f1", "fbeta", "iou", "specificity", "npv", "fpr", "fnr", "selection_rate"),
    *("positive_likelihood_ratio", "negative_likelihood_ratio"),
}


def has_formula(name: Name) -> bool:
    return name.base in IN_JAVASCRIPT and SCORES[name.base] is name.row
