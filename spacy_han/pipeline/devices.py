import spacy
import torch
from thinc.api import CupyOps, get_current_ops, set_gpu_allocator
from thinc.util import get_torch_default_device

from ..errors import HanError, warn

_NO_CUDA = (
    "PyTorch sees no CUDA device. Check the driver with nvidia-smi, and install a CUDA build of PyTorch "
    "(https://pytorch.org/get-started). To stay on the CPU, leave out `gpu_id=`."
)
_NO_CUPY = (
    "A GPU needs CuPy and a CUDA build of PyTorch. In spacy-han's source folder, run "
    "pip install '.[cuda12]' or '.[cuda13]', to match the CUDA version that nvidia-smi shows."
)
_NO_MPS = "spacy-han has no code for Apple's GPUs. It runs on the CPU: leave out `gpu_id=` and spacy.require_gpu()."


def use_gpu(gpu_id: int) -> None:
    """-1 stays on the CPU."""
    if gpu_id < 0:
        return
    if torch.backends.mps.is_available():
        raise HanError(_NO_MPS)
    try:
        import cupy  # noqa: F401
    except ModuleNotFoundError as error:
        raise HanError(_NO_CUPY) from error
    except Exception as error:  # Which one depends on the CUDA library that is missing.
        raise HanError(f"CuPy is installed, but cannot load. {_NO_CUPY} It says: {str(error).strip()}") from error
    if not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    if gpu_id >= torch.cuda.device_count():
        raise HanError(f"There is no GPU {gpu_id}. Give `gpu_id=` from 0 to {torch.cuda.device_count() - 1}.")
    try:
        spacy.require_gpu(gpu_id)
    except (ValueError, RuntimeError) as error:  # CuPy loads most of CUDA only on first use.
        raise HanError(f"CuPy cannot use the GPU. {_NO_CUPY} It says: {error}") from error
    set_gpu_allocator("pytorch")


def current_device() -> torch.device:
    if isinstance(get_current_ops(), CupyOps) and not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    device = get_torch_default_device()
    if device.type == "mps":  # spacy.prefer_gpu() selects it, perhaps for another component.
        warn(_NO_MPS)
        return torch.device("cpu")
    return device
