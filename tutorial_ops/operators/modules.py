"""The operators as modules.

Those with a counterpart in `torch.nn` inherit from it. They then have its attributes,
initialisation and state_dict keys, and code that picks layers by `isinstance` still finds them.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tutorial_ops.operators import gelu, layer_norm, layer_norm_2d, mlp
from tutorial_ops.operators.checks import ArgumentError, check_choice, check_tensor

Device = torch.device | str | int | None


def _stays_with_pytorch(input: Tensor, backend: str) -> bool:
    """The operators refuse nested tensors, which `nn.TransformerEncoder` makes unasked."""
    return backend == "auto" and isinstance(input, Tensor) and input.is_nested


class GELU(nn.GELU):
    """`nn.GELU` on a backend of your choice."""

    def __init__(self, approximate: str = "none", *, backend: str = "auto") -> None:
        check_choice("approximate", approximate, gelu.APPROXIMATIONS)
        gelu.OPERATOR.check_backend(backend)
        super().__init__(approximate)
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        if _stays_with_pytorch(input, self.backend):
            return F.gelu(input, approximate=self.approximate)
        return gelu.gelu(input, self.approximate, backend=self.backend)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, backend={self.backend!r}"


class LayerNorm(nn.LayerNorm):
    """`nn.LayerNorm` on a backend of your choice."""

    def __init__(
        self,
        normalized_shape: int | list[int] | torch.Size,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        layer_norm.OPERATOR.check_backend(backend)
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        arguments = input, self.normalized_shape, self.weight, self.bias, self.eps
        if _stays_with_pytorch(input, self.backend):
            return F.layer_norm(*arguments)
        return layer_norm.layer_norm(*arguments, backend=self.backend)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, backend={self.backend!r}"


class LayerNorm2d(nn.LayerNorm):
    """LayerNorm over the channels of (N, C, H, W). With `affine`, weight and bias are (C,)."""

    def __init__(
        self,
        num_channels: int,
        eps: float = 1e-6,
        affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        layer_norm_2d.OPERATOR.check_backend(backend)
        super().__init__([num_channels], eps, affine, device=device, dtype=dtype)
        self.num_channels = num_channels
        self.affine = affine
        self.backend = backend

    def forward(self, input: Tensor) -> Tensor:
        # Without parameters, nothing else would notice the wrong number of channels.
        check_tensor("input", input)
        if input.dim() != 4 or input.shape[1] != self.num_channels:
            raise ArgumentError(
                f"input must have shape (N, {self.num_channels}, H, W), not {tuple(input.shape)}"
            )
        return layer_norm_2d.layer_norm_2d(
            input, self.weight, self.bias, self.eps, backend=self.backend
        )

    def extra_repr(self) -> str:
        return (
            f"{self.num_channels}, eps={self.eps}, affine={self.affine}, backend={self.backend!r}"
        )


class FusedMLP(nn.Module):
    """Linear → activation → Linear. `out_features` defaults to `in_features`.

    `fc1` and `fc2` are `nn.Linear` layers that hold the parameters. They are never called, so
    their forward hooks do not run.
    """

    def __init__(
        self,
        in_features: int,
        hidden_features: int,
        out_features: int | None = None,
        activation: str = "relu",
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        backend: str = "auto",
    ) -> None:
        check_choice("activation", activation, mlp.ACTIVATIONS)
        mlp.OPERATOR.check_backend(backend)
        super().__init__()
        self.in_features = in_features
        self.hidden_features = hidden_features
        self.out_features = in_features if out_features is None else out_features
        self.activation = activation
        self.backend = backend
        self.fc1 = nn.Linear(in_features, hidden_features, bias, device, dtype)
        self.fc2 = nn.Linear(hidden_features, self.out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        parameters = self.fc1.weight, self.fc1.bias, self.fc2.weight, self.fc2.bias
        return mlp.fused_mlp(input, *parameters, self.activation, backend=self.backend)

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}, backend={self.backend!r}"
