"""The fused kernels against PyTorch's own GRU, LSTM and softmax."""

import copy
import os
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spacy_han._util.ragged import Segments
from spacy_han.errors import HanError
from spacy_han.nn import kernels
from spacy_han.nn.kernels import products, reference, threads
from spacy_han.nn.mode import Mode
from spacy_han.nn.precision import full_precision
from spacy_han.nn.recurrent import BiRNN, Sequences
from spacy_han.nn.skipgram import BOUNDARY, SkipGram

lengths_lists = st.lists(st.integers(1, 14), min_size=1, max_size=70)


def one_by_one(layer, vectors, lengths):
    """Each sequence alone through torch.nn's bidirectional layer, which leaves no batching to get wrong."""
    kind = type(layer.ahead)(layer.ahead.input_size, layer.hidden, bidirectional=True)
    weights = dict(layer.ahead.named_parameters()) | {f"{k}_reverse": v for k, v in layer.back.named_parameters()}
    return torch.cat([torch.func.functional_call(kind, weights, part)[0] for part in vectors.split(list(lengths))])


def check_recurrence(cell, hidden, lengths, device="cpu", tolerance=1e-5):
    torch.manual_seed(hidden)
    layer, segments = BiRNN(cell, 7, hidden), Segments(lengths)
    table, rows = torch.randn(9, 7), torch.randint(9, (segments.total,))
    d_states = torch.randn(segments.total, 2 * hidden)

    def results(layer, device, run):
        vectors, probe = (table.to(device).requires_grad_(), torch.ones(len(rows), device=device, requires_grad=True))
        states = run(layer, vectors, probe)
        gradients = torch.autograd.grad(states, [vectors, probe, *layer.parameters()], d_states.to(device))
        return [tensor.cpu() for tensor in (states, *gradients)]

    def ours(layer, vectors, probe):
        return layer(Sequences(vectors, rows.numpy(), segments, probe=probe), Mode(learn=True))

    moved = copy.deepcopy(layer).to(device)
    expected = results(layer, "cpu", lambda layer, v, probe: one_by_one(layer, v[rows] * probe[:, None], lengths))
    found = results(moved, device, ours)
    torch.testing.assert_close(found[0], expected[0], atol=tolerance, rtol=0)
    for gradient, wanted in zip(found[1:], expected[1:], strict=True):
        torch.testing.assert_close(gradient, wanted, atol=10 * tolerance * max(1, wanted.abs().max().item()), rtol=0)
    with torch.no_grad():
        torch.testing.assert_close(ours(moved, table.to(device), None).cpu(), expected[0], atol=tolerance, rtol=0)


@given(st.sampled_from(["gru", "lstm"]), st.sampled_from([1, 5, 16, 17, 50, 64]), lengths_lists)
def test_fused_recurrence_matches_pytorch(cell, hidden, lengths):
    check_recurrence(cell, hidden, lengths)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_unfused_recurrence_matches_pytorch(cell, monkeypatch):
    monkeypatch.setenv("SPACY_HAN_KERNELS", "torch")
    check_recurrence(cell, 6, [3, 1, 8, 8, 2])


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_both_cudnn_layouts_agree_and_the_batchs_size_chooses(cell):
    layer, segments, inputs = BiRNN(cell, 4, 6), Segments([3, 1, 8, 2]), torch.randn(14, 4)
    for layout in reference.padded, reference.packed:
        torch.testing.assert_close(
            layout((layer.ahead, layer.back), inputs, segments), one_by_one(layer, inputs, [3, 1, 8, 2])
        )
    chosen = [reference.choose_layout(Segments(lengths)) for lengths in ([270] * 64, [270] * 512, [1000] + [1] * 20)]
    assert chosen == [reference.padded, reference.packed, reference.packed]


@pytest.mark.parametrize("count", [1, 3, 4])
def test_any_number_of_threads(count, request, monkeypatch):
    monkeypatch.setattr(threads, "_cpus", lambda: count)
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(count)
    with threads.using_threads(10_000, pytorch=False):
        assert threads.count() == count
        check_recurrence("gru", 10, list(range(1, 61)))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("layout", [reference.padded, reference.packed])
def test_cudnn_never_gets_more_steps_than_it_takes(cell, layout, monkeypatch):
    monkeypatch.setattr(reference, "MOST_STEPS", 3)
    layer, inputs, steps = BiRNN(cell, 4, 6), torch.randn(14, 4, requires_grad=True), []
    layer.back.register_forward_pre_hook(lambda _, args: steps.append(len(getattr(args[0], "batch_sizes", args[0]))))
    found = layout((layer.ahead, layer.back), inputs, Segments([3, 1, 8, 2]))
    expected = one_by_one(layer, inputs, [3, 1, 8, 2])
    torch.testing.assert_close(*((one, torch.autograd.grad(one.sum(), inputs)) for one in (found, expected)))
    assert steps == [3, 3, 2]


@given(*[st.sampled_from([1, 3, 17, 66, 200, 1601])] * 2, st.sampled_from([1, 7, 48, 50]), st.booleans(), st.booleans())
def test_products_match_pytorch(rows, depth, width, left_turned, right_turned):
    torch.manual_seed(0)
    left = torch.randn(depth, rows + 2).T[1:-1] if left_turned else torch.randn(rows, depth + 2)[:, 1:-1]
    right, bias = torch.randn(width, depth).T if right_turned else torch.randn(depth, width), torch.randn(width)
    torch.testing.assert_close(products.product(left, right, bias), left @ right + bias, atol=1e-3, rtol=0)


def test_skip_gram_brings_together_the_words_of_one_kind_of_document():
    rng = np.random.default_rng(0)
    words = np.concatenate([[*(rng.integers(10, size=4) + i % 2 * 10), BOUNDARY] for i in range(4000)])
    model = SkipGram(np.bincount(words[words >= 0]), 21, window=5, thinning=1, seed=0)
    model.learn(words, 0, 1, workers=1)
    centred = model.vectors - model.vectors.mean(0)
    kinds = np.arange(20) < 10
    assert ((centred @ centred.T > 0) == (kinds[:, None] == kinds)).all()


def test_an_error_in_a_kernel_thread_is_raised(monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 2)
    both, caller = threading.Barrier(2, timeout=20), threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        threads.run(lambda worker, workers: (both.wait(), 1 / (threading.get_ident() == caller)), 10_000)


@given(lengths_lists, st.sampled_from([1, 16, 37]), st.booleans(), st.sampled_from([1, 30]))
def test_fused_attention_matches_pytorch(lengths, width, squash, size):
    torch.manual_seed(width)
    segments = Segments(lengths)
    keys, values = torch.randn(2, segments.total, width) * torch.tensor([size if squash else 1, 1])[:, None, None]
    inputs = [tensor.requires_grad_() for tensor in (keys, torch.randn(len(lengths), width) / 2, values)]
    d_pooled = torch.randn(len(lengths), width)
    found, expected = (kernels.attend(*inputs, segments, squash=squash), reference.attend(*inputs, segments, squash))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(pooled, inputs, d_pooled) for pooled, _ in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_huge_inputs_saturate_and_nan_stays_visible():
    layer = BiRNN("lstm", 2, 5)
    with torch.no_grad():
        states = layer(Sequences.of(torch.tensor([[1e30, -1e20], [np.nan, 0]]), Segments([1, 1])), Mode())
    assert states[0].isfinite().all() and states[1].isnan().all()


def test_unknown_kernel_choice(monkeypatch):
    monkeypatch.setenv("SPACY_HAN_KERNELS", "fast")
    with pytest.raises(HanError, match="SPACY_HAN_KERNELS"):
        check_recurrence("gru", 2, [1])


def run_with_triton(code, **env):
    """In a new process, because Triton picks its interpreter or its compiler at import."""
    env = os.environ | {"SPACY_HAN_KERNELS": "triton", "PYTHONPATH": os.path.dirname(__file__)} | env
    result = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]


needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")


@needs_triton
@pytest.mark.slow
def test_triton_kernels_in_the_interpreter():
    code = """
from test_kernels import *
assert kernels.recurrence_kernels(torch.zeros(1), 50, lstm=False).__name__.endswith("cuda_recurrence")
assert kernels.recurrence_kernels(torch.zeros(1), 65, lstm=False) is None
for cell in "gru", "lstm":
    for hidden, lengths in (5, [1]), (50, [3, 1, 7, 2] * 5), (64, [4, 4, 2]):
        check_recurrence(cell, hidden, lengths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels.cuda_recurrence, "MEMORY_TO_HOLD_WEIGHTS", 0)
        check_recurrence(cell, 50, [3, 1, 4])
"""
    run_with_triton(code, TRITON_INTERPRET="1")


@needs_triton
@pytest.mark.slow
def test_triton_kernels_fit_the_shared_memory_of_each_generation():
    code = """
import triton
from triton.backends.compiler import GPUTarget
from spacy_han.nn.kernels import cuda_recurrence as k
for capability, limit in {75: 64 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}.items():
    for kernel, flags in (k._forward, {"KEEP": True}), (k._backward, {"HOLD": limit >= k.MEMORY_TO_HOLD_WEIGHTS}):
        for lstm in False, True:
            constants = {"H": 50, "WIDE": k.MOST_UNITS, "LSTM": lstm, "B": k.BLOCK, **flags}
            types = {"plan": "*i64", "rows": "*i64"} | dict.fromkeys(constants, "constexpr")
            signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
            source = triton.compiler.ASTSource(kernel, signature, constants)
            built = triton.compile(source, target=GPUTarget("cuda", capability, 32), options={"num_stages": 1})
            needed = built.metadata.shared
            assert built.asm["cubin"] and needed <= min(limit, k.MEMORY_TO_HOLD_WEIGHTS), (capability, lstm, needed)
"""
    run_with_triton(code, TRITON_INTERPRET="0")


@needs_triton
@pytest.mark.parametrize("failing", ["forward", "backward"])
def test_kernels_that_fail_give_way_to_pytorchs_own(failing, monkeypatch, request):
    from spacy_han.nn.kernels import cuda_recurrence

    def launch(kernel, *args, **flags):
        if kernel is getattr(cuda_recurrence, f"_{failing}"):
            raise RuntimeError("out of resource: shared memory")

    request.addfinalizer(kernels._triton_kernels.cache_clear)
    monkeypatch.setenv("SPACY_HAN_KERNELS", "triton")
    monkeypatch.setenv("TRITON_INTERPRET", "0")  # Any value lets the CPU ask for these kernels.
    monkeypatch.setattr(cuda_recurrence, "_launch", launch)
    with pytest.warns(UserWarning, match="cuDNN takes their place.*shared memory"):
        check_recurrence("gru", 6, [3, 1, 8])


@pytest.mark.gpu
@pytest.mark.parametrize("choice", ["auto", "triton"])
@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("hidden", [5, 50, 64, 128])
def test_recurrence_on_a_device(choice, cell, hidden, monkeypatch):
    monkeypatch.setenv("SPACY_HAN_KERNELS", choice)
    with full_precision():
        check_recurrence(cell, hidden, [3, 1, 70, 2, 19] * 9, device="cuda", tolerance=1e-4)
