"""Trains through kgen's LSTM and GRU kernels, and checks states and gradients against PyTorch's cells in float64."""

import copy
from pathlib import Path

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

import kgen

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"  # With no GPU, the emulator runs the kernels.
STEPS, BATCH, INPUTS, HIDDEN = 5, 8, 24, 40
ops = kgen.load(Path(__file__).parents[2] / "specs/rnn.toml", target="sm_90a")


class LstmGates(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gates, c_prev):
        h, c = ops.lstm_gates(gates, c_prev)
        ctx.save_for_backward(gates, c_prev, c)
        return h, c

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_h, grad_c):
        return ops.lstm_gates_backward(*ctx.saved_tensors, grad_h, grad_c)


class GruGates(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gates_ih, gates_hh, h_prev):
        ctx.save_for_backward(gates_ih, gates_hh, h_prev)
        return ops.gru_gates(gates_ih, gates_hh, h_prev)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad_h):
        return ops.gru_gates_backward(*ctx.saved_tensors, grad_h)


def projections(cell, x, h):
    return linear(x, cell.weight_ih, cell.bias_ih), linear(h, cell.weight_hh, cell.bias_hh)


def lstm_step(cell, x, state):
    h, c = state
    return LstmGates.apply(torch.add(*projections(cell, x, h)), c)


def gru_step(cell, x, h):
    return GruGates.apply(*projections(cell, x, h), h)


def unrolled(step, cell, inputs):
    """The last hidden state, and the gradients of a loss on it."""
    inputs = inputs.clone().requires_grad_()
    is_lstm = isinstance(cell, torch.nn.LSTMCell)
    h = inputs.new_zeros(BATCH, HIDDEN)
    state = (h, h.clone()) if is_lstm else h
    for x in inputs:
        state = step(cell, x, state)
    h = state[0] if is_lstm else state
    return [h, *torch.autograd.grad(h.square().sum(), [inputs, *cell.parameters()])]


torch.manual_seed(0)
inputs = torch.randn(STEPS, BATCH, INPUTS, device=DEVICE)
for kind, step in {torch.nn.LSTMCell: lstm_step, torch.nn.GRUCell: gru_step}.items():
    cell = kind(INPUTS, HIDDEN, device=DEVICE)
    expected = unrolled(kind.forward, copy.deepcopy(cell).double(), inputs.double())
    for name, ours in {"eager": step, "compiled": torch.compile(step, fullgraph=True)}.items():
        found = unrolled(ours, cell, inputs)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-5, check_dtype=False)
        worst = max((a - b).abs().max().item() for a, b in zip(found, expected, strict=True))
        print(f"{kind.__name__}, {name}: the state and {len(found) - 1} gradients agree within {worst:.1e}")
