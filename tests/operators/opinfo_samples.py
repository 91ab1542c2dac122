"""Save the inputs that PyTorch tests its own operators on:  python opinfo_samples.py FILE

Importing its test library reseeds and reconfigures torch, so this runs in a process of its own.
"""

import sys

import torch
from torch.testing._internal.common_methods_invocations import op_db

NAMES = {
    "nn.functional.gelu": "gelu",
    "nn.functional.layer_norm": "layer_norm",
    "native_layer_norm": "layer_norm",
    "nn.functional.scaled_dot_product_attention": "attention",
}
DTYPES = torch.float32, torch.float64, torch.float16, torch.bfloat16


def as_call(sample):
    return (sample.input, *sample.args), dict(sample.kwargs)


def collect():
    """{(operator, a dtype or "errors"): [(args, kwargs)]}"""
    found = {}
    for info in op_db:
        if operator := NAMES.get(info.name):
            for dtype in DTYPES:
                samples = list(info.reference_inputs("cpu", dtype))
                samples += [sample.noncontiguous() for sample in samples]
                found.setdefault((operator, dtype), []).extend(map(as_call, samples))
            if info.error_inputs_func:
                errors = [as_call(error.sample_input) for error in info.error_inputs("cpu")]
                found.setdefault((operator, "errors"), []).extend(errors)
    return found


if __name__ == "__main__":
    torch.save(collect(), sys.argv[1])
