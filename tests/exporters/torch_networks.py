"""Random PyTorch networks."""

import torch
from torch import nn
from torch.nn import functional

ACTIVATIONS = (
    *(nn.ReLU, nn.ReLU, nn.ReLU6, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh),
    *(nn.LeakyReLU, nn.GELU, nn.ELU, nn.PReLU, nn.Mish, nn.Softplus),
)


class Formula(nn.Module):
    """`function(x, *modules)`."""

    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def _along_time(function, module):
    return Formula(lambda x, inner: function(x.transpose(1, 2), inner).transpose(1, 2), module)


def _sequence_layers(draw, depth):
    kind, both_ways = draw.choice([nn.LSTM, nn.GRU, nn.RNN]), draw.random() < 0.3
    recurrent = kind(depth, 6, draw.randint(1, 2), batch_first=True, bidirectional=both_ways)
    heads = 2 - depth % 2
    return [
        *[lambda: _along_time(lambda x, rnn: rnn(x)[0], recurrent)] * 2,
        lambda: _along_time(lambda x, f: f(x, x, x)[0], nn.MultiheadAttention(depth, heads, batch_first=True)),
        lambda: _along_time(lambda x, f: f(x), nn.TransformerEncoderLayer(depth, heads, 8, batch_first=True)),
        lambda: Formula(lambda x: functional.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)[:, 0]),
    ]


def _layer(draw, shape):
    rank, depth = len(shape) - 2, shape[1]
    kind = lambda name: getattr(nn, f"{name}{rank}d")  # noqa: E731
    size, width, stride = draw.choice([1, 2, 3, 3, 5]), draw.choice([3, 8, 12, 16]), draw.choice([1, 1, 2])
    window = size, stride, draw.choice([0, size // 2])
    mode = draw.choice(["zeros"] * 4 + ["reflect", "replicate", "circular"])
    merge = draw.choice([torch.add, torch.add, torch.sub, torch.mul, torch.maximum, lambda *x: torch.cat(x, 1)])
    resize = draw.choice([{"mode": "nearest"}, {"mode": "bilinear"[2 * (rank == 1) :], "align_corners": stride == 2}])
    pads, ceil_mode = [draw.randint(0, 2) for _ in range(2 * rank)], draw.random() < 0.4
    makers = [
        *[lambda: kind("Conv")(depth, width, *window, draw.choice([1, 1, 2]), padding_mode=mode)] * 4,
        lambda: kind("Conv")(depth, depth * draw.choice([1, 1, 2]), *window, groups=depth, bias=False),
        lambda: kind("Conv")(depth, 8, size, padding="same", groups=2),
        lambda: kind("ConvTranspose")(depth, width, *window, output_padding=stride - 1),
        lambda: kind("MaxPool")(*window, ceil_mode=ceil_mode),
        lambda: kind("AvgPool")(*window, ceil_mode=ceil_mode, count_include_pad=draw.random() < 0.5),
        lambda: kind("AdaptiveAvgPool")(draw.randint(2, 4)),
        *[draw.choice(ACTIVATIONS)] * 4,
        *[lambda: kind("BatchNorm")(depth)] * 2,
        lambda: draw.choice([kind("InstanceNorm")(depth), nn.GroupNorm(2 - depth % 2, depth), nn.LayerNorm(shape[-1])]),
        lambda: nn.Upsample(scale_factor=draw.choice([2, 2, 1.5, 0.5]), **resize),
        *[lambda: Formula(lambda x, f: merge(x, f(x).relu()), kind("Conv")(depth, depth, 3, padding=1))] * 2,
        lambda: Formula(
            lambda x, f: x * f(x.mean((2, 3)[:rank], keepdim=True)).sigmoid(), kind("Conv")(depth, depth, 1)
        ),
        lambda: Formula(lambda x: x.view(1, 2, -1, *x.shape[2:]).transpose(1, 2).flatten(1, 2)),
        lambda: Formula(lambda x: functional.pad(x, pads)[..., 1::stride]),
        lambda: draw.choice([nn.GLU(1), nn.PixelShuffle(2), nn.Softmax(1), Formula(functional.normalize)]),
        *(_sequence_layers(draw, depth) if rank == 1 else ()),
    ]
    return draw.choice(makers)()


@torch.no_grad()
def network(draw):
    """With the shape of its input, less the batch."""
    shape = (draw.choice([1, 3, 4, 8]), *(draw.randint(5, 16) for _ in range(draw.choice([1, 2, 2]))))
    x, layers = torch.zeros(1, *shape), []
    for _ in range(draw.randint(3, 9)):
        try:
            y = (layer := _layer(draw, x.shape).eval())(x)
        except (RuntimeError, ValueError):  # It does not suit this shape.
            continue
        if 1 < y[0, 0].numel() <= y.numel() < 8000 and y.ndim == x.ndim and len(y) == 1:
            x = y
            layers.append(layer)
    head = draw.choice([nn.Flatten(), Formula(lambda x: x.flatten(2).mean(2)), Formula(lambda x: x.flatten(2).amax(2))])
    last = draw.choice([nn.Identity(), nn.Softmax(1), nn.LogSoftmax(1)])
    model = nn.Sequential(*layers, head, nn.Linear(head(x).numel(), draw.randint(2, 40)), last).eval()
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor += torch.rand_like(tensor) * 0.8 - 0.4
    return model, shape
