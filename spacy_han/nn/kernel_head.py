"""The head that scores a pretrained model's document vectors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .mode import Mode
from .ridge import kernel
from .tensors import extend


class KernelHead(nn.Module):
    """A head that adds up a kernel regression, a likeness to each label's name and a linear layer.

    scores = a * kernel(z, centres) @ coefficients + b * cos(vector, each label's name) + linear(vector)

    A document comes as [layers, width], with its pooled vector last. z joins the centred pooled vector and any centred
    layers before it, at equal lengths. The linear layer stays at 0 unless the model is trained by gradient steps.
    """

    mean: Tensor
    spreads: Tensor
    centres: Tensor
    coefficients: Tensor
    names: Tensor
    """[labels, width] The vector of each label's name, or zeros for a name that says nothing."""
    weights: Tensor
    """[2] The factors a and b of the regression and the names' cosines."""

    learn_rate_scale = 20.0

    def __init__(self, shape: tuple[int, int], centres: int, labels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("spreads", torch.ones(shape[0], 1))
        self.register_buffer("centres", torch.zeros(centres, shape[0] * shape[1]))
        self.register_buffer("coefficients", torch.zeros(centres, labels))
        self.register_buffer("names", torch.zeros(labels, shape[1]))
        self.register_buffer("weights", torch.zeros(2))
        self.linear = nn.Parameter(torch.zeros(labels, shape[1]))
        self.parts = min(2, shape[0])

    def centre_on(self, vectors: Tensor) -> None:
        """Store the mean of `vectors` [documents, layers, width], and each layer's spread about it."""
        self.mean = vectors.float().mean(0)
        self.spreads = (vectors - self.mean).square().sum(2, keepdim=True).mean(0).sqrt().clamp(min=1e-6)

    def normalise(self, vectors: Tensor, hold_length: bool = False) -> Tensor:
        """Return z, the documents' centred and joined vectors, at unit length.

        The true gradient of a unit vector has no part along it, so it would blame the words that support a label most.
        With `hold_length`, the gradient takes the length for a constant.
        """
        centred = (vectors - self.mean) / self.spreads
        parts = centred[:, :-1].flatten(1), centred[:, -1]
        lengths = ((part.detach() if hold_length else part).norm(dim=1, keepdim=True) for part in parts)
        return torch.cat([part / length.clamp(min=1e-12) for part, length in zip(parts, lengths)], 1) / self.parts**0.5

    def pooled(self, z: Tensor) -> Tensor:
        """Return the part of z that is the pooled vector, at unit length."""
        return z[:, -self.names.shape[1] :] * self.parts**0.5

    def regression(self, z: Tensor) -> Tensor:
        # The terms are large and nearly cancel, so single precision would make a score depend on its batch.
        return (kernel(z, self.centres) @ self.coefficients.double()).float()

    def name_cosines(self, z: Tensor) -> Tensor:
        # Names count by how they differ from their mean. A lone name is measured from the mean training text instead.
        named = self.names.any(1, keepdim=True)
        middle = self.names.sum(0) / named.sum() if named.sum() > 1 else self.mean[-1]
        return self.pooled(z) @ (F.normalize(self.names - middle) * named).T

    def nearness(self, z: Tensor, skipped: int, left_out: Tensor | None = None) -> Tensor:
        """Return each document's cosine to the nearest centre after the first `skipped`, or 0 if that is higher.

        `left_out` [documents, centres] marks the centres to ignore.
        """
        cosines = z.detach() @ self.centres[skipped:].T
        return F.pad(cosines if left_out is None else cosines * ~left_out, (0, 1)).amax(1)

    def linear_terms(self) -> Tensor:
        """Return the [width, labels] matrix that gives the names' and the linear layer's scores from the end of z."""
        # Both scores are linear in z, so the scores of the identity's rows are the matrix.
        basis = torch.eye(self.names.shape[1], device=self.names.device)
        return self.weights[1] * self.name_cosines(basis) + self.pooled(basis) @ self.linear.T

    def at_centre(self) -> Tensor:
        """Return the [labels] scores of the mean training text, whose z is 0."""
        return self.forward(self.centres.new_zeros(1, self.centres.shape[1]), Mode())[0]

    def add_labels(self, count: int) -> None:
        for name, dim in ("coefficients", 1), ("names", 0), ("linear", 0):
            extend(self, name, dim, count, 0.0)

    def forward(self, z: Tensor, mode: Mode) -> Tensor:
        fitted = self.weights[0] * self.regression(z) + self.weights[1] * self.name_cosines(z)
        return fitted + self.pooled(z) @ mode.weight(self.linear).T
