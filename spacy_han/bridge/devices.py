from importlib.util import find_spec

import spacy
import torch
from thinc.api import CupyOps, get_current_ops, set_gpu_allocator
from thinc.util import get_torch_default_device

from ..errors import HanError

_NO_CUDA = (
    "PyTorch sees no CUDA device. Check the driver with nvidia-smi, and install a CUDA build of PyTorch "
    "(https://pytorch.org/get-started). To stay on the CPU, leave out `gpu_id=`."
)


def use_gpu(gpu_id: int) -> None:
    """-1 stays on the CPU."""
    if gpu_id < 0:
        return
    if find_spec("cupy") is None:
        raise HanError(
            "A GPU needs CuPy and a CUDA build of PyTorch. In spacy-han's source folder, run "
            "pip install '.[cuda12]' or '.[cuda13]', to match the CUDA version that nvidia-smi shows."
        )
    if not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    if gpu_id >= torch.cuda.device_count():
        raise HanError(f"There is no GPU {gpu_id}. Give `gpu_id=` from 0 to {torch.cuda.device_count() - 1}.")
    spacy.require_gpu(gpu_id)
    set_gpu_allocator("pytorch")


def current_device() -> torch.device:
    if isinstance(get_current_ops(), CupyOps) and not torch.cuda.is_available():
        raise HanError(_NO_CUDA)
    return get_torch_default_device()
