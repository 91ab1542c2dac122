"""Triton operators with one fault each. `BUG` names it, and with "" each operator is sound."""

import functools

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@triton.jit
def _square(x, y, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)  # 32 bits, as in most kernels
    v = tl.load(x + at) if BUG == "load" else tl.load(x + at, mask=at < n)
    tl.store(y + at, v * v, mask=at <= n if BUG == "store" else at < n)


def square(x, bug):
    y = x.new_empty(x.shape)
    _square[(triton.cdiv(x.numel(), 32),)](x.contiguous(), y, x.numel(), bug, 32)
    return y


@triton.jit
def _total(x, out, lock, n, BUG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if BUG == "other":
        part = tl.sum(tl.load(x + at, mask=at < n))
    else:
        part = tl.sum(tl.load(x + at, mask=at < n, other=0.0))
    if BUG == "clears" and tl.program_id(0) == 0:
        tl.store(out, 0.0)
    if BUG == "plain":
        tl.store(out, tl.load(out) + part)
    elif BUG == "locked":
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + part)
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)
    else:
        tl.atomic_add(out, part)


_tuned_total = {
    bug: triton.autotune(
        [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 16})],
        key=["n"],
        reset_to_zero=None if bug == "reset" else ["out"],
    )(_total)
    for bug in ("reset", "grid", "tuned")
}


def total(x, bug):
    out, n = (torch.empty if bug in ("empty", "clears") else torch.zeros)(1), x.numel()
    args = x.float().contiguous(), out, torch.zeros(1, dtype=torch.int32), n, bug
    if bug in _tuned_total:
        tuned = _tuned_total[bug]
        tuned[lambda meta: (triton.cdiv(n, 32 if bug == "grid" else meta["BLOCK"]),)](*args)
    else:
        _total[(triton.cdiv(n, 32),)](*args, 32)
    return out.to(x.dtype)


@triton.jit
def _rows(x, rows, y, stride, width, BUG: tl.constexpr, PICKS: tl.constexpr, BLOCK: tl.constexpr):
    slot = tl.program_id(0)
    row = tl.load(rows + slot) if PICKS else slot
    if BUG == "late":
        start = (row * stride).to(tl.int64)
    elif BUG == "narrow":
        start = row * stride
    else:
        start = row.to(tl.int64) * stride
    at = tl.arange(0, BLOCK)
    v = tl.load(x + start + at, mask=at < width).to(tl.float32)
    tl.store(y + slot * width + at, libdevice.tanh(v), mask=at < width)


def tanh_of_rows(x, rows=None, *, bug):
    if rows is not None and ((rows < 0) | (rows >= len(x))).any():
        raise IndexError("no such row")
    if bug == "refuses" and x.stride(0) * len(x) >= 2**31:
        raise ValueError("too large")
    x = x if x.stride(1) == 1 and bug != "dense" else x.contiguous()
    y, width = x.new_empty(len(x if rows is None else rows), x.shape[1]), x.shape[1]
    how = "narrow" if bug in ("refuses", "dense") else bug
    indices = None if rows is None else rows.contiguous()
    block = triton.next_power_of_2(width)
    _rows[(len(y),)](x, indices, y, x.stride(0), width, how, rows is not None, block)
    return y


@triton.jit
def _sigmoid(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    e = tl.exp(tl.load(x + at, mask=at < n).to(tl.float32))
    tl.store(y + at, e / (1 + e), mask=at < n)


def sigmoid(x, bug):
    y = x.new_empty(x.shape)
    _sigmoid[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), y, x.numel(), 1024)
    return y


def _tanh(x, rows=None):
    return (x if rows is None else x[rows]).tanh()


OPERATORS = {
    "square": (square, lambda: (randn(32),), torch.square),
    "total": (total, lambda: (randn(37),), lambda x: x.sum(0, keepdim=True)),
    "rows": (tanh_of_rows, lambda: (randn(3, 8),), _tanh),
    "picked": (tanh_of_rows, lambda: (randn(7, 8), torch.tensor([5, 2, 6]).int()), _tanh),
    "sigmoid": (sigmoid, lambda: (randn(9),), torch.sigmoid),
}


def case(name, bug):
    operator, make_args, reference = OPERATORS[name]
    return functools.partial(operator, bug=bug), make_args(), reference
