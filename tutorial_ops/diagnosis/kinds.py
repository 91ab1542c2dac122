"""The kinds of fault, in the order in which they are reported."""

from dataclasses import dataclass

_COMPOSING, _FUNCTIONS = "01_composing_ops", "02_autograd_functions"
_VECTORISING, _PRECISION = "03_vectorising_backward", "04_fp16_stability"
_KERNELS, _ATEN = "05_cuda_load_inline", "06_aten_native_kernels"
_LIBRARY = "10_torch_library"
_NEXT, _OPCHECK = "What people do next", "What `opcheck` finds, and what it misses"
_MASKS = "Masked logits and ignored tokens"


@dataclass(frozen=True)
class Kind:
    fix: str
    lesson: str
    section: str = ""  # a heading in that lesson


# The kinds that only an operator with a backward can have.
OF_BACKWARD = (
    "mutates-gradient",
    "backward-error",
    "broken-graph",
    "ignored-output-gradient",
    "wrong-gradient",
    "noncontiguous-gradient",
    "double-backward",
)

KINDS = {
    "crash": Kind(
        "Check sizes, indices, dtypes and strides before the kernel runs, and bounds inside it.",
        _KERNELS,
    ),
    "memory-error": Kind(
        "Guard every index in the kernel, round the grid up and keep it within a GPU's limits, "
        "skip an empty launch, and put a barrier or an atomic between threads that share memory.",
        _KERNELS,
    ),
    "index-overflow": Kind(
        "Compute offsets in 64 bits. Widen the index before it is multiplied: `int64_t` in C++, "
        "`.to(tl.int64)` in Triton.",
        _KERNELS,
        "Offsets in 32 bits",
    ),
    "hang": Kind(
        "Find the loop whose exit depends on the data. Use a closed form, or cap its iterations.",
        _VECTORISING,
    ),
    "uninitialised-output": Kind(
        "Write every element: check the grid, the tail and the output's index. Start a tensor "
        "that is added to, or only partly written, from `zeros`.",
        _KERNELS,
    ),
    "mutates-input": Kind(
        "Write to a new tensor. If forward is meant to work in place, call `ctx.mark_dirty` on the "
        "input and return it.",
        _FUNCTIONS,
    ),
    "mutates-gradient": Kind(
        "Write to a new tensor: autograd may hand the same gradient to other branches.",
        _FUNCTIONS,
    ),
    "stale-state": Kind(
        "Compute it again on each call. If it must be cached, key the cache on everything that it "
        "depends on: an address, a shape or `_version` does not identify a tensor's values.",
        _FUNCTIONS,
        _NEXT,
    ),
    "wrong-forward": Kind(
        "Compare with the reference step by step, at the shape and values named here.",
        _COMPOSING,
    ),
    "backward-error": Kind(
        "Take one gradient for each output of forward, and return one for each of its arguments, "
        "in order, with that argument's shape or None.",
        _FUNCTIONS,
    ),
    "broken-graph": Kind(
        "Return a gradient wherever `ctx.needs_input_grad` asks for one. Outside a Function, "
        "avoid `detach()`, `item()`, `.data` and NumPy; call a Function through `apply`.",
        _COMPOSING,
    ),
    "ignored-output-gradient": Kind(
        "Add that output's term to backward, or declare it with `ctx.mark_non_differentiable`.",
        _FUNCTIONS,
    ),
    "wrong-gradient": Kind(
        "Derive the vector-Jacobian product again: multiply by the incoming gradient, and sum "
        "over every use of the argument, broadcast ones included.",
        _FUNCTIONS,
    ),
    "noncontiguous-input": Kind(
        "Call `contiguous()` on each input, and save and keep that copy, or index by the strides. "
        "`empty_like` copies an input's strides too.",
        _KERNELS,
    ),
    "noncontiguous-gradient": Kind(
        "Begin backward with `grad = grad.contiguous()`, and use `reshape` in place of `view`.",
        _ATEN,
    ),
    "nonfinite": Kind(
        "Rearrange the formula: subtract the maximum before `exp`, never divide by what may be "
        "zero, and mask a dangerous input before the operation as well as after.",
        _PRECISION,
    ),
    "not-reentrant": Kind(
        "Keep all that one call needs, its random mask included, in `ctx.save_for_backward`, and "
        "leave it unchanged in backward. Share no buffer between calls.",
        _FUNCTIONS,
    ),
    "bad-registration": Kind(
        "Declare each argument that the kernel writes, return new tensors, give the fake kernel "
        "the real shapes, strides and dtypes, and register a backward. Then run `opcheck`.",
        _LIBRARY,
        _OPCHECK,
    ),
    "grad-mode": Kind(
        "Compute the same output whether or not a gradient is needed. Read `ctx.saved_tensors` "
        "once, and do not rely on `_version`, `grad_fn` or the identity of a saved tensor.",
        _FUNCTIONS,
        _NEXT,
    ),
    "view-output": Kind(
        "Allocate the output in its final shape and let the kernel write to a view of it, or "
        "reshape outside the Function. Otherwise return a `clone()`.",
        _FUNCTIONS,
        _NEXT,
    ),
    "unsafe-save": Kind(
        "Keep tensors with `ctx.save_for_backward`, which checks their versions and frees them.",
        _FUNCTIONS,
    ),
    "python-loop": Kind(
        "Replace the loop by whole-tensor operations: masks, matrix products, `index_add`.",
        _VECTORISING,
    ),
    "low-precision": Kind(
        "Compute sums, squares and exponentials in float32, in both passes, and round only the "
        "result.",
        _PRECISION,
    ),
    "autocast": Kind(
        "Decorate forward with `torch.amp.custom_fwd` and backward with `custom_bwd`. For an "
        "operator that needs float32, pass `cast_inputs=torch.float32`.",
        _PRECISION,
    ),
    "wrong-transform": Kind(
        "Give the operator a `jvp` and a `vmap` rule that cover every argument and every position "
        "of the batch dimension, or make it raise under that transform.",
        _LIBRARY,
        "The silent `jvp`",
    ),
    "double-backward": Kind(
        "Build backward from differentiable operations on saved inputs and outputs, or raise in "
        "it when `torch.is_grad_enabled()`.",
        _FUNCTIONS,
    ),
}

# Narrower advice, for a finding whose probe knows more than its kind.
ADVICE = {
    "list": Kind(
        "`apply` tracks only the tensors that are arguments themselves. Unpack a list, as in "
        "`apply(x, *weights)`, and return one gradient for each tensor in it.",
        _FUNCTIONS,
        _NEXT,
    ),
    "complex": Kind(
        "For complex tensors, multiply the incoming gradient by the conjugate of the derivative: "
        "`.conj()` on each factor, and `.mH` in place of `.mT`.",
        _FUNCTIONS,
        _NEXT,
    ),
    "lazy conjugate": Kind(
        "Call `resolve_conj()` before reading a complex tensor's memory. `conj()` only sets a "
        "flag, which `contiguous()` keeps.",
        _FUNCTIONS,
        _NEXT,
    ),
    "index type": Kind(
        "Convert the indices to the type that the kernel reads, or refuse any other type.",
        _KERNELS,
        "A kernel has one dtype",
    ),
    "masked": Kind(
        "While the maximum is -inf, subtract 0 in its place. Drop masked terms with `where`, "
        "since 0 times infinity is NaN.",
        _PRECISION,
        _MASKS,
    ),
    "ignored": Kind(
        "Give an ignored token no loss and no gradient. In both passes divide by the number of "
        "the other tokens, which may be zero.",
        _PRECISION,
        _MASKS,
    ),
    "inference cache": Kind(
        "Fill the cache inside `torch.inference_mode(False)`, or keep nothing that was made while "
        "gradients were off.",
        _FUNCTIONS,
        _NEXT,
    ),
    "checkpoint": Kind(
        "Read `ctx.saved_tensors` once, and keep no attribute on a saved tensor. Forward runs "
        "twice, so draw random numbers from PyTorch's default generator, and change no state.",
        _FUNCTIONS,
        _NEXT,
    ),
    "vmap": Kind(
        "In the `vmap` rule, move each batch dimension from where `in_dims` says that it is, allow "
        "for arguments that have none, keep the samples apart, and return the output's own.",
        _LIBRARY,
        "Autocast and `vmap`",
    ),
    "schema": Kind(
        "Declare each argument that the kernel writes, in `mutates_args` or as `Tensor(a!)`. "
        "Return new tensors, never an input or a view of one.",
        _LIBRARY,
        "A name and a schema",
    ),
    "fake": Kind(
        "Make the fake kernel return the real kernel's shapes, strides and dtypes for every input. "
        "`empty_like` copies an input's strides, and `new_empty` is contiguous.",
        _LIBRARY,
        "The fake kernel",
    ),
    "autograd": Kind(
        "Register a backward with `register_autograd`, and build it from operators. A kernel that "
        "it calls must be a registered operator too.",
        _LIBRARY,
        "Backward is traced too",
    ),
}
