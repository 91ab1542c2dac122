"""LayerNorm in Triton, forward and backward, over the rows of a dense (rows, n) matrix.

A program works on a tile of ROWS × BLOCK elements at a time. Row numbers have shape (ROWS, 1) and
column numbers (1, BLOCK), and the two broadcast. A longer row is covered in several steps.
A masked load leaves its other places undefined, so `tl.where` clears them before every sum.
A pointer that is None is known at compile time, and the code that would use it is left out.
"""

import triton
import triton.language as tl


# Kahan's addition. Beside one huge term, a plain sum would round every small one the same way,
# and the errors would pile up. `lost` carries each error into the next term.
@triton.jit
def add_carefully(total: tl.tensor, lost: tl.tensor, term: tl.tensor) -> tuple:
    term += lost
    after = total + term
    return after, tl.where(after < float("inf"), term - (after - total), 0)


# y = x_hat * weight + bias, where x_hat = (x - mean) * rstd and rstd = 1 / sqrt(variance + eps).
@triton.jit(do_not_specialize=["rows"])
def layer_norm_forward(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    y_ptr: tl.tensor,
    mean_ptr: tl.tensor,
    rstd_ptr: tl.tensor,
    rows: tl.int64,
    n: tl.int64,
    eps: tl.float64,  # without the annotation, a Python float arrives as float32
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    F: tl.constexpr = mean_ptr.dtype.element_ty  # the dtype to compute in
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    block = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    is_row = row < rows
    x_ptr += row * n
    y_ptr += row * n
    zero = tl.full((ROWS, 1), 0, F)

    # Distances from the first element stay small where the values are large and close together.
    first = tl.load(x_ptr, is_row).to(F)
    total = zero
    for start in range(0, n, BLOCK):
        column = start + block
        mask = is_row & (column < n)
        x = tl.load(x_ptr + column, mask).to(F)
        total += tl.sum(tl.where(mask, x - first, 0), 1, keep_dims=True)
    mean = first + total / n

    # That mean was rounded, by an amount that may rival the spread. The mean of x - mean is that
    # amount. No x is nearer to the true mean than the rounded one, so the variance cannot cancel.
    total, squares, lost = zero, zero, zero
    for start in range(0, n, BLOCK):
        column = start + block
        mask = is_row & (column < n)
        d = tl.where(mask, tl.load(x_ptr + column, mask).to(F) - mean, 0)
        total += tl.sum(d, 1, keep_dims=True)
        squares, lost = add_carefully(squares, lost, tl.sum(d * d, 1, keep_dims=True))
    residue = total / n
    rstd = tl.rsqrt(squares / n - residue * residue + tl.full((), eps, F))

    for start in range(0, n, BLOCK):
        column = start + block
        mask = is_row & (column < n)
        y = (tl.load(x_ptr + column, mask).to(F) - mean - residue) * rstd
        if weight_ptr is not None:
            y *= tl.load(weight_ptr + column, mask).to(F)
        if bias_ptr is not None:
            y += tl.load(bias_ptr + column, mask).to(F)
        tl.store(y_ptr + column, y, mask)
    tl.store(mean_ptr + row, mean, is_row)
    tl.store(rstd_ptr + row, rstd, is_row)


# dx = rstd * (g - mean(g) - x_hat * mean(g * x_hat)), where g = dy * weight.
# With the rounded mean, z = (x - mean) * rstd is off centre, and x_hat = z - mean(z). Each row's
# mean(z) goes to offset_ptr, for the next kernel. dx_ptr may be None.
@triton.jit(do_not_specialize=["rows"])
def layer_norm_backward(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mean_ptr: tl.tensor,
    rstd_ptr: tl.tensor,
    dx_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    rows: tl.int64,
    n: tl.int64,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    F: tl.constexpr = mean_ptr.dtype.element_ty
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    block = tl.arange(0, BLOCK).to(tl.int64)[None, :]
    is_row = row < rows
    dy_ptr += row * n
    x_ptr += row * n
    mean = tl.load(mean_ptr + row, is_row)
    rstd = tl.load(rstd_ptr + row, is_row)
    zero = tl.full((ROWS, 1), 0, F)

    sum_z, sum_g, sum_gz = zero, zero, zero
    for start in range(0, n, BLOCK):
        column = start + block
        mask = is_row & (column < n)
        z = (tl.load(x_ptr + column, mask).to(F) - mean) * rstd
        g = tl.load(dy_ptr + column, mask).to(F)
        if weight_ptr is not None:
            g *= tl.load(weight_ptr + column, mask).to(F)
        z, g = tl.where(mask, z, 0), tl.where(mask, g, 0)
        sum_z += tl.sum(z, 1, keep_dims=True)
        sum_g += tl.sum(g, 1, keep_dims=True)
        sum_gz += tl.sum(g * z, 1, keep_dims=True)
    offset, mean_g = sum_z / n, sum_g / n
    mean_g_x_hat = sum_gz / n - mean_g * offset
    tl.store(offset_ptr + row, offset, is_row)

    if dx_ptr is not None:
        for start in range(0, n, BLOCK):
            column = start + block
            mask = is_row & (column < n)
            x_hat = (tl.load(x_ptr + column, mask).to(F) - mean) * rstd - offset
            g = tl.load(dy_ptr + column, mask).to(F)
            if weight_ptr is not None:
                g *= tl.load(weight_ptr + column, mask).to(F)
            tl.store(dx_ptr + row * n + column, rstd * (g - mean_g - x_hat * mean_g_x_hat), mask)


# dweight = sum(dy * x_hat) and dbias = sum(dy), down the columns. Program (i, j) takes block i of
# the columns and band j of the rows, and writes to row j of the results, either of which may be
# None. The caller adds those rows up. Atomics would spare that, but add in a new order each run.
@triton.jit(do_not_specialize=["rows", "band"])
def layer_norm_parameter_gradients(
    dy_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mean_ptr: tl.tensor,
    rstd_ptr: tl.tensor,
    offset_ptr: tl.tensor,
    dweight_ptr: tl.tensor,
    dbias_ptr: tl.tensor,
    rows: tl.int64,
    n: tl.int64,
    band: tl.int64,  # rows in a band: a multiple of ROWS
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    F: tl.constexpr = mean_ptr.dtype.element_ty
    column = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[None, :]
    j = tl.program_id(1).to(tl.int64)

    dweight = tl.full((ROWS, BLOCK), 0, F)
    dbias = tl.full((ROWS, BLOCK), 0, F)
    for start in range(0, band, ROWS):
        row = j * band + start + tl.arange(0, ROWS)[:, None]
        is_row = row < rows
        mask = is_row & (column < n)
        dy = tl.load(dy_ptr + row * n + column, mask).to(F)
        dbias += tl.where(mask, dy, 0)
        if dweight_ptr is not None:
            x = tl.load(x_ptr + row * n + column, mask).to(F)
            mean = tl.load(mean_ptr + row, is_row)
            rstd = tl.load(rstd_ptr + row, is_row)
            offset = tl.load(offset_ptr + row, is_row)
            dweight += tl.where(mask, dy * ((x - mean) * rstd - offset), 0)

    if dweight_ptr is not None:
        tl.store(dweight_ptr + j * n + column, tl.sum(dweight, 0, keep_dims=True), column < n)
    if dbias_ptr is not None:
        tl.store(dbias_ptr + j * n + column, tl.sum(dbias, 0, keep_dims=True), column < n)
