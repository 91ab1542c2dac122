import logging
import warnings

import pytest
import torch

from tutorial_ops.course import note, session, setup, show_source


@pytest.fixture(autouse=True)
def forget_the_device(monkeypatch):
    monkeypatch.setattr(session, "_device", None)


@pytest.fixture
def gpu_without_nvcc(monkeypatch):
    monkeypatch.setattr(session, "_best_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla T4")
    monkeypatch.setattr(session, "missing_nvcc", lambda: "Install nvcc 12.8.")


def test_a_lesson_takes_the_gpu(gpu_without_nvcc, capsys):
    assert setup().type == session.current_device().type == "cuda"
    assert "Tesla T4" in capsys.readouterr().out


def test_a_kernel_lesson_without_nvcc_takes_the_emulator_and_says_why(gpu_without_nvcc, capsys):
    assert setup(kernels=True).type == session.current_device().type == "cpu"
    assert "~ Install nvcc 12.8." in capsys.readouterr().out


def test_a_missing_compiler_does_not_stop_a_lesson(monkeypatch, capsys):
    monkeypatch.setattr(session, "missing_compiler", lambda: "Install g++.")
    setup()
    assert capsys.readouterr().out.endswith("Install g++.\nReady.\n")


def test_torchs_builder_may_say_anything_but_that_there_is_no_gpu(monkeypatch, caplog):
    builder = logging.getLogger("torch.utils.cpp_extension")
    monkeypatch.setattr(builder, "filters", [])
    monkeypatch.setattr(builder, "handlers", [caplog.handler])
    setup()
    builder.warning("No CUDA runtime is found, using CUDA_HOME='%s'", "cuda")
    builder.warning("The compiler is too old")
    assert set(caplog.messages) == {"The compiler is too old"}


def test_only_the_learners_own_use_of_torchscript_is_warned_about():
    message = "`torch.jit.script` is deprecated. Please switch to `torch.compile`."
    with warnings.catch_warnings(record=True, action="always") as shown:
        setup()
        for module in ("torch.jit._recursive", "__main__"):
            warnings.warn_explicit(message, FutureWarning, module, 1, module)
    assert [warning.filename for warning in shown] == ["__main__"]


def test_an_unusable_device_is_named(monkeypatch):
    monkeypatch.setenv("TUTORIAL_OPS_DEVICE", "gpu")
    with pytest.raises(RuntimeError, match=r"'gpu' cannot be used(.|\n)*TUTORIAL_OPS_DEVICE=cpu"):
        setup()


@pytest.mark.parametrize(("version", "accepted"), [("2.9.1", False), ("2.11.0+cu128", True)])
def test_an_old_torch_is_refused(monkeypatch, version, accepted):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)(version))
    if accepted:
        assert setup().type == "cpu"
    else:
        with pytest.raises(RuntimeError, match=r"needs torch 2\.11"):
            setup()


def test_note_marks_every_line(capsys):
    note("one\ntwo", 3)
    assert capsys.readouterr().out == "~ one\n~ two 3\n"


def test_source_is_shown_by_the_end_of_its_path():
    assert show_source("gelu/cuda.cu")._repr_markdown_().startswith("````c++\n")
    assert "__global__" in repr(show_source("gelu/cuda.cu"))
    assert repr(show_source(note)).startswith("def note(")
    with pytest.raises(ValueError, match="could be any of"):
        show_source("function.py")
    with pytest.raises(ValueError, match=r"Did you mean 'operators/gelu/cuda\.cu'"):
        show_source("operators/gelu/cuda.cuu")


@pytest.mark.parametrize(
    ("file", "name", "start", "end"),
    [
        ("attention/cuda.cu", "attention_forward", "// o = softmax(s) * v", "inverse);\n  }\n}\n"),
        ("attention/cuda.cu", "warp_max", "template <typename F>\n", "  return x;\n}\n"),
        ("attention/cuda.cu", "own_row", "// The row of a tile", "kRows + r; }\n"),
        ("cases/attention.cu", "attention_backward", 'extern "C" int', "LastError();\n}\n"),
        ("gelu/triton_kernels.py", "gelu_forward", "# y = x * cdf(x)\n@triton.jit\n", "dtype\n"),
        ("layer_norm/triton_kernels.py", "layer_norm_forward", "# y = ", "rstd, is_row)\n"),
        ("cases/attention.py", "runs_on_gpu", "@functools.cache\n", "is None\n"),
    ],
)
def test_one_function_is_picked_out_of_a_file(file, name, start, end):
    whole, part = show_source(file), show_source(file, name)
    assert part.language == whole.language
    assert part.source in whole.source
    assert part.source.startswith(start) and part.source.endswith(end)
    assert f" {name}(" in part.source
    assert part.source.count("\n}") <= 1 and "\n\n\n" not in part.source


def test_a_name_that_the_file_does_not_define_is_refused():
    for name in ("attention_forwards", "__launch_bounds__", "fmax", "Tiles", ""):
        with pytest.raises(ValueError, match=rf"function '{name}'\. It has .*attention_forward,"):
            show_source("attention/cuda.cu", name)
    with pytest.raises(TypeError, match="must name a file"):
        show_source(note, "note")
