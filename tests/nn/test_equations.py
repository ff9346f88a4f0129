"""The networks against direct transcriptions of their equations, one vector at a time."""

import numpy as np
import pytest
import torch
from torch import sigmoid, tanh

from spacy_han._util.ragged import Segments
from spacy_han.nn import bilstm, han
from spacy_han.nn.embeddings import CharPinyinEmbedding
from spacy_han.nn.mode import Mode
from spacy_han.nn.recurrent import Sequences


def run_cell(cell, xs):
    h = c = torch.zeros(cell.hidden_size)
    for x in xs:
        given, kept = cell.weight_ih_l0 @ x + cell.bias_ih_l0, cell.weight_hh_l0 @ h + cell.bias_hh_l0
        if isinstance(cell, torch.nn.LSTM):
            i, f, g, o = (given + kept).chunk(4)
            c = sigmoid(f) * c + sigmoid(i) * tanh(g)
            h = sigmoid(o) * tanh(c)
        else:  # The paper's equations 1-4. Its z is 1 minus PyTorch's.
            (x_r, x_z, x_h), (h_r, h_z, h_h) = given.chunk(3), kept.chunk(3)
            r, z = sigmoid(x_r + h_r), 1 - sigmoid(x_z + h_z)
            h = (1 - z) * h + z * tanh(x_h + r * h_h)
        yield h


def both_ways(layer, xs):
    return list(zip(run_cell(layer.ahead, xs), list(run_cell(layer.back, xs[::-1]))[::-1]))


def level(encoder, pooling, xs):
    h = torch.stack([torch.cat(pair) for pair in both_ways(encoder, xs)])
    if not hasattr(pooling, "context"):
        return (h.mean(0) if "Mean" in type(pooling).__name__ else h.amax(0)), None
    u = tanh(h @ pooling.projection.weight.T + pooling.projection.bias) if pooling.projection else h
    alpha = (u @ pooling.context).exp() / (u @ pooling.context).exp().sum()
    return alpha @ h, alpha


def assert_same(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)
    direction = torch.randn_like(found)
    gradients = [torch.autograd.grad(logits, inputs, direction) for logits in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def make_han(cell="gru", pooling="attention", key_projection=True):
    return han.HAN(6, 3, word_hidden=5, sentence_hidden=4, cell=cell, pooling=pooling, key_projection=key_projection)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("pooling, keys", [("attention", True), ("attention", False), ("mean", True), ("max", True)])
def test_han(cell, pooling, keys):
    torch.manual_seed(0)
    network, words, lengths = (make_han(cell, pooling, keys), torch.randn(15, 6, requires_grad=True), [4, 1, 7, 3])
    logits, word_weights, sentence_weights = network(
        Sequences.of(words, Segments(lengths)), Segments([3, 1]), Mode(learn=True)
    )
    sentences = [level(network.word_encoder, network.word_pooling, list(part)) for part in words.split(lengths)]
    documents = [
        level(network.sentence_encoder, network.sentence_pooling, [s for s, _ in part])
        for part in (sentences[:3], sentences[3:])
    ]
    expected = torch.stack([network.output.weight @ v + network.output.bias for v, _ in documents])
    assert_same(logits, expected, [words, *network.parameters()])
    if pooling == "attention":
        torch.testing.assert_close(word_weights, torch.cat([alpha for _, alpha in sentences]))
        torch.testing.assert_close(sentence_weights, torch.cat([alpha for _, alpha in documents]))


@pytest.mark.parametrize("layers", [1, 2])
def test_bilstm_attention(layers):
    torch.manual_seed(0)
    network, inputs = (bilstm.BiLSTMAttention(6, 3, hidden=5, layers=layers), torch.randn(12, 6, requires_grad=True))
    logits, weights, _ = network(Sequences.of(inputs, Segments([4, 1, 7])), Segments([1, 1, 1]), Mode(learn=True))
    expected, alphas = [], []
    for xs in map(list, inputs.split([4, 1, 7])):
        s = 0
        for layer in network.encoders:
            pairs = both_ways(layer, xs)
            s, xs = s + pairs[-1][0] + pairs[0][1], [torch.cat(pair) for pair in pairs]
        h = torch.stack([ahead + back for ahead, back in pairs])
        alphas.append((tanh(h) @ network.query(s).relu()).softmax(0))
        expected.append(network.output(network.dense(alphas[-1] @ h).relu()))
    assert_same(logits, torch.stack(expected), [inputs, *network.parameters()])
    torch.testing.assert_close(weights, torch.cat(alphas))


@pytest.mark.parametrize("choice", ["auto", "torch"])
@pytest.mark.parametrize("layers, lengths", [(1, [35]), (2, [40]), (2, [3, 9, 2, 4])])
def test_time_chunks_give_the_same_result_and_gradients(layers, lengths, choice, monkeypatch):
    monkeypatch.setenv("SPACY_HAN_KERNELS", choice)
    network, segments = bilstm.BiLSTMAttention(6, 3, hidden=5, layers=layers), Segments(lengths)
    vectors, probe = (3 * torch.randn(7, 6)).requires_grad_(), torch.ones(segments.total, requires_grad=True)
    inputs = Sequences(vectors, torch.randint(7, [segments.total]).numpy(), segments, probe=probe)

    def results():
        arguments = inputs, Segments([1] * len(lengths)), Mode(learn=True)
        gradients = torch.autograd.grad(network(*arguments)[0].square().sum(), [vectors, probe, *network.parameters()])
        with torch.no_grad():
            return network(*arguments), gradients

    whole = results()
    monkeypatch.setattr(bilstm, "CHUNK", 8)
    monkeypatch.setattr(bilstm, "LONGEST_WITH_GRADIENT", 8)
    if len(lengths) == 1:
        monkeypatch.delattr(bilstm.BiLSTMAttention, "_read")
    torch.testing.assert_close(results(), whole, atol=2e-6, rtol=0)


def test_han_reads_sentences_in_groups_with_the_same_result(monkeypatch):
    network = make_han()
    arguments = Sequences.of(torch.randn(24, 6), Segments([4, 1, 9, 3, 7])), Segments([4, 1]), Mode()
    with torch.no_grad():
        whole = network(*arguments)
        monkeypatch.setattr(han, "POSITIONS_AT_ONCE", 6)
        torch.testing.assert_close(network(*arguments), whole)


def make_embedding(combine, noise=0.0):
    settings = {"width": 2, "pinyin_width": 2, "char_dropout": 0, "learn_rate_scale": 1}
    embedding = CharPinyinEmbedding(5, 3, combine=combine, homophone_noise=noise, **settings)
    embedding.characters.weight.data += torch.arange(5)[:, None]
    embedding.syllables.weight.data += 10 * torch.arange(len(embedding.syllables.weight))[:, None]
    return embedding


def test_pinyin_follows_each_sequence_or_stands_beside_it():
    ids, segments = np.array([[1, 1], [2, 2], [3, 1]]), Segments([2, 1])
    sequences, sources = make_embedding("sequence")(ids, segments, Mode())
    assert sequences.vectors[sequences.rows, 0].tolist() == [1, 2, 10, 20, 3, 10]
    assert sources.tolist() == [0, 1, 0, 1, 2, 2] and sequences.segments.lengths.tolist() == [4, 2]
    sequences, _ = make_embedding("features")(ids, segments, Mode())
    assert sequences.vectors[sequences.rows].tolist() == [[1, 1, 10, 10], [2, 2, 20, 20], [3, 3, 10, 10]]


def test_homophone_noise_keeps_the_sound_and_follows_frequency():
    torch.manual_seed(0)
    embedding = make_embedding(None, noise=0.99)
    embedding.sounds[:], embedding.frequencies[:] = (torch.tensor([0, 7, 7, 4, 0]), torch.tensor([0, 90, 10, 5, 9]))
    ids = np.repeat([[2, 0], [3, 0], [4, 0]], 2000, axis=0)
    sequences, _ = embedding(ids, Segments([6000]), Mode(learn=True, dropout=1e-9))
    drawn = sequences.vectors[sequences.rows, 0].round().view(3, -1)
    assert set(drawn[0].tolist()) == {1, 2} and 0.86 < (drawn[0] == 1).float().mean() < 0.92
    assert (drawn[1] == 3).all() and (drawn[2] == 4).all()
