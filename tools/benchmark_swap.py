"""Time a training step of distilgpt2 before and after `swap_modules`.

    python -m tools.benchmark_swap --threads 2

It downloads the model (350 MB) on first use, and prints a Markdown table.
"""

import argparse
import copy
import statistics
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

import tutorial_ops as ops
from tutorial_ops.bench.allocator import set_policy
from tutorial_ops.bench.machine import describe
from tutorial_ops.bench.memory import saved_bytes
from tutorial_ops.bench.timing import take_turns

ORIGINAL, PEER = "as published", "with `nn.GELU('tanh')`"


def variants(original: nn.Module, backends: list[str]) -> dict[str, nn.Module]:
    """The model in each form, all with the same parameters."""

    def twin() -> nn.Module:
        return copy.deepcopy(original, {id(p): p for p in original.parameters()})

    models = {ORIGINAL: original, PEER: twin()}
    # The published model composes GELU from eight calls, which PyTorch alone can improve on.
    for block in models[PEER].transformer.h:
        block.mlp.act = nn.GELU("tanh")
    for backend in backends:
        models[f"swapped, `{backend}`"] = model = twin()
        ops.swap_modules(model, backend=backend)
    return models


def loss_of(model: nn.Module, tokens: Tensor) -> Tensor:
    return model(tokens, labels=tokens, use_cache=False).loss


def training_step(
    model: nn.Module, optimiser: torch.optim.Optimizer, tokens: Tensor
) -> Callable[[], None]:
    def step() -> None:
        loss_of(model, tokens).backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def check(models: dict[str, nn.Module], tokens: Tensor) -> None:
    """Refuse to time a model that computes something else."""
    with torch.no_grad():
        logits = {name: model.eval()(tokens[:1]).logits for name, model in models.items()}
    for name, found in logits.items():
        if not (found - logits[ORIGINAL]).norm() <= 1e-5 * logits[ORIGINAL].norm():
            raise SystemExit(f"The model {name} gives other logits.")


def speed_up(rounds: list[dict[str, float]], name: str, over: str) -> str:
    if name == over:
        return ""
    ratios = [seconds[over] / seconds[name] for seconds in rounds]
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m tools.benchmark_swap", description=__doc__)
    parser.add_argument("--backend", nargs="+", default=["auto"], help="one or more")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=13)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", type=torch.device, default="cpu")
    options = parser.parse_args()
    if options.rounds < 2 or min(options.batch, options.threads) < 1:
        parser.error("--rounds must be at least 2, and --batch and --threads at least 1")
    if not 2 <= options.length <= 1024:
        parser.error("--length must be from 2 to 1024")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    set_policy("reuse")

    original = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", dtype=torch.float32)
    models = variants(original.to(options.device), options.backend)
    shape = options.batch, options.length
    tokens = torch.randint(original.config.vocab_size, shape).to(options.device)
    check(models, tokens)
    optimiser = torch.optim.AdamW(original.parameters(), lr=1e-5, fused=True)
    steps = {
        name: training_step(model.train(), optimiser, tokens) for name, model in models.items()
    }
    rounds = list(take_turns(steps, options.rounds, shuffle=True))

    print(f"{describe(options.device)}; {options.batch} x {options.length} tokens\n")
    print(f"| Model | Step | Times faster than {ORIGINAL} | Than {PEER} | Saved |")
    print("|---|--:|--:|--:|--:|")
    for name, model in models.items():
        seconds = statistics.median(times[name] for times in rounds)
        saved = saved_bytes(lambda m=model: loss_of(m, tokens), ignore=model.parameters())
        ratios = " | ".join(speed_up(rounds, name, over) for over in (ORIGINAL, PEER))
        print(f"| {name} | {seconds * 1e3:.0f} ms | {ratios} | {saved / 1e6:.0f} MB |")


if __name__ == "__main__":
    main()
