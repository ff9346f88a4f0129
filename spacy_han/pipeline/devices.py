"""The choice of a GPU, with errors that say what is missing if it cannot be used."""

from importlib import import_module

import spacy
import thinc.compat
import torch
from thinc.api import CupyOps, get_current_ops, set_gpu_allocator
from thinc.util import get_torch_default_device

from ..errors import HanError, warn

_NO_CUDA = (
    "PyTorch sees no CUDA device. Check the driver with nvidia-smi, and install a CUDA build of PyTorch "
    "(https://pytorch.org/get-started). To stay on the CPU, leave out `gpu_id=`."
)
_NO_MPS = "spacy-han has no code for Apple's GPUs. It runs on the CPU: leave out `gpu_id=` and spacy.require_gpu()."


def use_gpu(gpu_id: int) -> None:
    """Select this GPU for spaCy and thinc. A `gpu_id` of -1 selects none."""
    if gpu_id < 0:
        return
    if torch.backends.mps.is_available():
        raise HanError(_NO_MPS)
    if not thinc.compat.has_cupy:
        raise HanError(_explain_missing_cupy())
    if not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    if gpu_id >= torch.cuda.device_count():
        raise HanError(f"There is no GPU {gpu_id}. Give `gpu_id=` from 0 to {torch.cuda.device_count() - 1}.")
    try:
        spacy.require_gpu(gpu_id)
    except (ValueError, RuntimeError) as error:  # CuPy loads most of CUDA only on first use.
        raise HanError(f"CuPy cannot use the GPU. {_how_to_install_cupy()} It says: {error}") from error
    set_gpu_allocator("pytorch")


def _explain_missing_cupy() -> str:
    """Return why thinc has no CuPy. It hides the error, so this repeats its imports."""
    problem = "A GPU needs CuPy."
    try:
        for module in "cupy", "cupy.cublas", "cupyx":
            import_module(module)
    except Exception as error:  # The error's type depends on the CUDA library that is missing.
        if getattr(error, "name", None) != "cupy":
            problem = f"CuPy is installed, but cannot load. It says: {str(error).strip()}"
    else:
        problem = "CuPy loads now, but did not when Python started. If you have just installed it, start Python again."
    return f"{problem}\n{_how_to_install_cupy()}"


def _how_to_install_cupy() -> str:
    """Return advice on installing a CuPy with the same CUDA libraries as PyTorch, whatever the driver supports."""
    if torch.version.cuda is None:
        return (
            "This PyTorch has no CUDA support. Install a CUDA build (https://pytorch.org/get-started), and then the "
            "extra that matches `torch.version.cuda`: pip install '.[cuda12]' or '.[cuda13]' in spacy-han's folder."
        )
    major = torch.version.cuda.partition(".")[0]
    install = f"in spacy-han's folder, run pip install '.[cuda{major}]'"
    if major not in ("12", "13"):
        install = f"run pip install cupy-cuda{major}x"
    return f"PyTorch was built for CUDA {torch.version.cuda}, so remove any other CuPy, and {install}."


def current_device() -> torch.device:
    if isinstance(get_current_ops(), CupyOps) and not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    device = get_torch_default_device()
    if device.type == "mps":  # spacy.prefer_gpu() selects it, perhaps for another component.
        warn(_NO_MPS)
        return torch.device("cpu")
    return device
