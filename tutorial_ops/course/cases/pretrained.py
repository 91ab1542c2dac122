"""Load the capstone's pretrained model, quietly, and do without the network if there is none."""

import contextlib
import importlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..._notes import note

NAME = "distilbert/distilgpt2"
_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_PATIENCE_SECONDS = 10


def distilgpt2(text: str) -> tuple[nn.Module, Tensor]:
    """The model, on the CPU and in eval mode, and the tokens of `text`.

    The weights are downloaded once, from huggingface.co. If that fails, it says so and returns the
    same architecture with random weights, and the bytes of `text` for tokens.
    """
    with _quietly():
        transformers = _import_transformers()
        try:
            folder = _fetch()
        except Exception as error:  # each version of the client has its own for a dead network
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
            note(
                f"{NAME} could not be downloaded, so this is its architecture with random weights."
            )
            note(f"({reason})")
            model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6))
            return model.eval(), torch.tensor(list(text.encode()))
        model = transformers.GPT2LMHeadModel.from_pretrained(folder)
        tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=f"{folder}/tokenizer.json")
        note(f"This is {NAME}, with its trained weights.")
        return model.eval(), torch.tensor(tokenizer.encode(text))


def _import_transformers() -> Any:
    importlib.invalidate_caches()  # it may have been installed since the cell last ran
    try:
        return importlib.import_module("transformers")
    except ModuleNotFoundError as error:
        if error.name != "transformers":
            raise
        raise ModuleNotFoundError(
            "distilgpt2 needs the package transformers. Run `%pip install transformers` and then "
            "this cell again, or go on to the next section, which does not need it."
        ) from None


def _fetch() -> Path:
    """The folder that holds the model's files. With all of them cached, it asks no server."""
    hub = importlib.import_module("huggingface_hub")
    paths = [hub.try_to_load_from_cache(NAME, file) for file in _FILES]
    if not all(isinstance(path, str) for path in paths):
        # A download retries for a long time. This asks once.
        hub.get_hf_file_metadata(hub.hf_hub_url(NAME, _FILES[0]), timeout=_PATIENCE_SECONDS)
        note(f"Downloading {NAME}, which is about 350 MB...")
        paths = [hub.hf_hub_download(NAME, file) for file in _FILES]
    return Path(paths[-1]).parent


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """No progress bars, and no advice about widgets or access tokens."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        bars = _import_transformers().logging  # it switches the hub's bars too
        if bars.is_progress_bar_enabled():
            bars.disable_progress_bar()
            stack.callback(bars.enable_progress_bar)
        yield
