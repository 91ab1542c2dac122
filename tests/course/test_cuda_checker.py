import pytest
import torch

from tests.support.cuda_builds import compile_with_nvcc
from tutorial_ops import KernelError
from tutorial_ops.course.checkers.cuda.costs import require_at_most
from tutorial_ops.course.checkers.cuda.sanitized import SanitizedSource
from tutorial_ops.course.checkers.launches import advising
from tutorial_ops.course.trial import Unfinished, Wrong
from tutorial_ops.toolchain import BuildError

COPY = "__global__ void copy(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }"


def test_an_answer_has_to_be_a_finished_string_with_the_kernel():
    with pytest.raises(Wrong, match="the string of CUDA source"):
        SanitizedSource(print)
    with pytest.raises(Unfinished):
        SanitizedSource(COPY.replace("x[threadIdx.x]", "..."))
    with pytest.raises(Wrong, match=r"no kernel paste.*Keep the signature"):
        SanitizedSource(COPY).kernel("paste")


@pytest.mark.parametrize(
    ("advice", "says"),
    [
        ({("out-of-bounds", "y"): "By name.", "out-of-bounds": "By kind."}, "By name."),
        ({("out-of-bounds", "x"): "By name.", "out-of-bounds": "By kind."}, "By kind."),
        ({("race", "y"): "By name."}, "check the guard"),
    ],
)
def test_the_most_specific_advice_follows_the_sanitizers_words(advice, says):
    copy = SanitizedSource(COPY).kernel("copy")
    with pytest.raises(Wrong, match=rf"(?s)y\[3\].*{says}"), advising(advice):
        copy[1, 4](torch.ones(4), torch.ones(3))


def test_each_kind_of_fault_has_advice_of_its_own():
    kinds = ["out-of-bounds", "race", "divergent-barrier", "misaligned", "uninitialised"]
    kinds += ["division-by-zero", "assertion", "crash", "launch"]
    messages = set()
    for kind in kinds:
        with pytest.raises(Wrong, match=r"^It failed\.\n\w") as caught, advising():
            raise KernelError("It failed.", kind)
        messages.add(str(caught.value))
    assert len(messages) == len(kinds)


def launch_with(body):
    source = f"__global__ void k(const float* x, float* y, int n) {{\n{body}\n}}"
    y = torch.zeros(1)
    SanitizedSource(source).kernel("k")[1, 1](-torch.ones(4), y, 4)
    return y.item()


@pytest.mark.parametrize(
    ("body", "name"),
    [
        ("float spare, top; for (int j = 0; j < n; ++j) top = fmaxf(top, x[j]); *y = top;", "top"),
        ("float sums[2]; sums[0] = 0; *y = sums[0] + sums[1];", "sums"),
        ("for (int j; j < n; ++j) *y += x[j];", "j"),
    ],
)
def test_a_result_that_depends_on_an_unset_variable_is_refused(body, name):
    with pytest.raises(Wrong, match=rf"depends on `{name}`.*\n    2 \| "):
        launch_with(body)


def test_a_variable_may_get_its_value_later():
    body = "struct P { float a; }; P p; int j; for (j = 0; j < n; ++j) p.a = j ? p.a + x[j] : 0;"
    assert launch_with(body + " *y = p.a;") == -3


def test_an_integer_type_needs_its_header_as_it_does_for_nvcc():
    source = "#include <cmath>\n" + COPY.replace("x[threadIdx.x]", "x[uint32_t(0)]")
    for name in ("uint32_t(0)", "uintptr_t(0)", "INT32_MAX"):
        with pytest.raises(BuildError, match="#include <cstdint>"):
            SanitizedSource(source.replace("uint32_t(0)", name))
    with pytest.raises(BuildError, match='"uint32_t" is undefined'):
        entry = {"function": "load_kernels", "source": source, "kernels": ["copy"]}
        compile_with_nvcc(entry, architectures=[75])


def test_a_count_that_is_too_high_comes_with_the_lines_behind_it():
    source = """__global__ void k(const float* x, float* y) {
  float sum = x[0];
  sum += x[8 * threadIdx.x];
  sum += x[4 * threadIdx.x];
  y[threadIdx.x] = sum;
}"""
    trace = SanitizedSource(source).kernel("k")[1, 32].trace(torch.ones(256), torch.ones(32))
    require_at_most(trace, "sectors", 49, "Mend it.", "x")
    with pytest.raises(Wrong) as caught:
        require_at_most(trace, "sectors", 48, "Mend it.", "x")
    assert str(caught.value).splitlines() == [
        "The numbers are right, but the kernel has 49 sectors for `x`, and 48 would be enough.",
        "32 come from the loads of `x`, on line 3:",
        "    3 | sum += x[8 * threadIdx.x];",
        "16 come from the loads of `x`, on line 4:",
        "    4 | sum += x[4 * threadIdx.x];",
        "Mend it.",
    ]
