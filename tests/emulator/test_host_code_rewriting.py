import pytest

from tutorial_ops.emulator import translate, translate_host


def rewritten(source, sanitize=False):
    return translate_host(source, sanitize).replace(" ::emulator::", "")


@pytest.mark.parametrize(
    ("before", "tensor"),
    [
        ("f(", "x"),
        ("p = (float*)", "x"),
        ("p = (float*)", "(x)"),
        ("if (ok) ", "(x)"),
        ("return ", "(*x)"),
        ("#define POINTER(x) ", "(x)"),
        ("#define POINTER ", "(x)"),
        ("p = reinterpret_cast<float*>(", "tensors[i + 1]"),
        ("p = n > ", "(x)"),
        ("p = 1 + ", "ctx->saved.at(0).contiguous()"),
        ("p = ", "std::get<0>(pair)"),
        ("p = ", "::at::zeros({2, 3}, options)"),
        ("p = ", "Holder<T>::tensor"),
    ],
)
def test_the_whole_tensor_is_lent_and_no_more(before, tensor):
    expected = f"{before}lent({tensor}, EMULATOR_NAME({tensor})).data_ptr();"
    assert rewritten(f"{before}{tensor}.data_ptr();", sanitize=True) == expected


def test_edits_nest_and_keep_lines():
    source = "p = x\n  .cuda()\n  .template data_ptr<T>(); q = maybe->is_cuda();"
    assert rewritten(source, sanitize=True) == (
        "p = lent(::emulator::posing(x\n  ).cuda()\n  , EMULATOR_NAME(x .cuda()))"
        ".template data_ptr<T>(); q = posing(*maybe).is_cuda();"
    )


@pytest.mark.parametrize(
    "source",
    [
        # Checks for the CPU
        "TORCH_CHECK(x.is_cpu());",
        'AT_ASSERTM(!x.type().is_cuda(), "CPU only");',
        "assert(!(x.is_cuda() || y.is_cuda()));",
        "TORCH_CHECK(x.device().type() != torch::kCUDA);",
        'if (x.is_cuda()) { AT_ERROR("CPU only"); }',
        'if (x.is_cuda()) assert(0 && "CPU only");',
        'if (!x.device().is_cpu()) throw std::runtime_error("CPU only");',
        'if (x.is_cpu()) { run(x); } else { TORCH_CHECK(false, "CPU only"); }',
        # Other meanings of the same words
        'm.impl("f", torch::kCUDA, &f); m.def("g", torch::dispatch(c10::kCUDA, g));',
        "TORCH_LIBRARY_IMPL(own, CUDA, m) {} auto key = c10::DispatchKey::CUDA;",
        "using T = at::acc_type_device<float, c10::DeviceType::CUDA>; using at::kCUDA;",
        "enum class Place { kCPU, kCUDA }; constexpr int kCUDA = 1;",
        "if constexpr (device == at::kCUDA) {}",
        'x.index({i}); x.to(at::kCPU); puts("x.is_cuda()"); m.def("cuda", f);  // x.cuda()',
        "void exit(int); loop.exit(0); case 1: own::exit(0);",
        "void abort(); job.abort(); abort(job);",
        "x.data_ptr<float>();",
    ],
)
def test_what_is_left_alone(source):
    assert translate_host(source) == source


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("if (x.is_cpu()) return f(x);", "if (posing(x).is_cpu()) return f(x);"),
        ("if (x.is_cpu()) throw Error();", "if (posing(x).is_cpu()) throw Error();"),
        ("if (!x.is_cuda()) throw Error();", "if (!posing(x).is_cuda()) throw Error();"),
        ("assert(type == torch::kCUDA);", "assert(type == swapped(torch::kCUDA));"),
        ("options.device(torch::kCUDA, 0);", "options.device(on_cpu(torch::kCUDA), 0);"),
        ('torch::Device device("cuda:0");', 'torch::Device device("cpu");'),
        ("if (error) std::exit(1);", "if (error) EMULATOR_EXIT(1);"),
        ("if (error) std::abort();", "if (error) EMULATOR_ABORT();"),
        ("default: exit(1);", "default: EMULATOR_EXIT(1);"),
        ("case Status::bad: exit(1);", "case Status::bad: EMULATOR_EXIT(1);"),
        ("#endif\nexit(1);", "#endif\nEMULATOR_EXIT(1);"),
        ("#define DIE exit(1)", "#define DIE EMULATOR_EXIT(1)"),
    ],
)
def test_what_is_rewritten(source, expected):
    assert rewritten(source) == expected


@pytest.mark.parametrize(
    "check",
    ["TORCH_CHECK(0 == n % 4)", "CHECK_CUDA_ERROR(launch(x))", "HANDLE_ERROR(cudaSetDevice(0))"],
)
def test_a_branch_for_the_gpu_may_start_with_a_check(check):
    assert "posing(x)" in rewritten(f"if (x.is_cuda()) {{ {check}; gpu(x); }} else cpu(x);")


@pytest.mark.parametrize(("name", "arguments"), [("exit", "1"), ("abort", "")])
def test_an_extensions_kernel_cannot_end_the_process(name, arguments):
    source = f"__global__ void k(int n) {{ if (n) {name}({arguments}); }}"
    assert f"{name} cannot be used in a kernel" in translate(translate_host(source))
