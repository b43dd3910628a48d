"""A fused class for each of torchmetrics' classes that can be fused.

Each has its original's name and derives from it. Collections and wrappers make keys from a class's name, and other
people's code asks `isinstance`. Pickles find these classes here.
"""

from torchmetrics import Metric

from torch_confmat._fuse.member import Member
from torch_confmat._fuse.translation import CLASSES

FUSED: dict[type[Metric], type[Member]] = {
    original: type(original.__name__, (Member, original), {"__module__": __name__, "_original": original})
    for original in CLASSES
}
globals().update({kind.__name__: kind for kind in FUSED.values()})
