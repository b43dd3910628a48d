"""Optional dependencies, loaded on demand."""

import importlib
from types import ModuleType


def missing(module: str, extra: str) -> ImportError:
    return ImportError(
        f"This needs {module}, which could not be imported. Run `pip install {module}`, or install torch_confmat "
        f'with its `{extra}` extra: `pip install ".[{extra}]"` in a clone.'
    )


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(module, extra) from error
