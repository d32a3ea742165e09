#!/usr/bin/env python3
"""Writes cases for reel-parity: seeded inputs, and the results and gradients that PyTorch computes in float64.

    python3 tests/parity/generate.py build/parity
    build/dev/bin/reel-parity build/parity

It needs only PyTorch. Each op gets NAME.json with its cases, and NAME.safetensors with the tensors that they name.
cases.py chooses the inputs.
"""

import argparse
import json
import struct
from operator import attrgetter
from pathlib import Path
from typing import Any

import cases
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

Json = dict[str, Any]

# Arguments that a call changes in place. They take no gradient.
STATISTICS = ("running_mean", "running_var")
WITHOUT_DERIVATIVE = ("aminmax", "heaviside", "histc", "igamma", "igammac", "isin", "unique_consecutive")
SAFETENSORS_DTYPES = {torch.float64: "F64", torch.int64: "I64", torch.int32: "I32", torch.bool: "BOOL"}


class CaseFile:
    """The cases of one op, module, optimizer or scheduler."""

    def __init__(self, kind: str, name: str) -> None:
        self.kind, self.name = kind, name
        self.cases: list[Json] = []
        self.tensors: dict[str, Tensor] = {}

    def store(self, label: str, tensor: Tensor) -> str:
        key = f"{len(self.cases)}.{label}"
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor.resolve_neg()
        self.tensors[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
        return key

    def encode(self, label: str, value: Any) -> Any:
        """`value` as JSON. A tensor becomes a reference to a copy of it and, if it takes one, of its gradient."""
        if isinstance(value, dict):
            return {key: self.encode(f"{label}.{key}", item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.encode(f"{label}.{i}", item) for i, item in enumerate(value)]
        if not isinstance(value, Tensor):
            return value
        reference: Json = {"tensor": self.store(label, value), "complex": value.is_complex()}
        if value.requires_grad:
            grad = torch.zeros_like(value) if value.grad is None else value.grad
            reference["grad"] = self.store(f"{label}.grad", grad)
        return reference

    def backward(self, result: Any) -> list[Json]:
        """Runs the backward pass from random cotangents, and returns the case's outputs."""
        outputs: list[Json] = []
        for i, output in enumerate([result] if isinstance(result, Tensor) else result):
            outputs.append({"tensor": self.store(f"out{i}", output), "complex": output.is_complex()})
            if output.requires_grad:
                cotangent = (cases.complex_normal if output.is_complex() else cases.normal)(*output.shape)
                outputs[-1]["cotangent"] = self.store(f"out{i}.cotangent", cotangent)
                output.backward(cotangent, retain_graph=True)
        return outputs

    def write(self, folder: Path) -> None:
        content = {"kind": self.kind, "name": self.name, "cases": self.cases}
        (folder / f"{self.name}.json").write_text(json.dumps(content, allow_nan=False) + "\n")
        if self.tensors:
            (folder / f"{self.name}.safetensors").write_bytes(as_safetensors(self.tensors))


def as_safetensors(tensors: dict[str, Tensor]) -> bytes:
    header, data = {}, bytearray()
    for key, tensor in tensors.items():
        start = len(data)
        data.extend(tensor.flatten().view(torch.uint8).tolist())
        header[key] = {"dtype": SAFETENSORS_DTYPES[tensor.dtype], "shape": tensor.shape,
                       "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def fresh(value: Any, differentiable: bool = True) -> Any:
    """A copy of an argument, so that cases may share tensors. Its floats take a gradient."""
    if isinstance(value, list):
        return [fresh(item) for item in value]
    if isinstance(value, Tensor):
        return value.clone().requires_grad_(differentiable and (value.is_floating_point() or value.is_complex()))
    return value


def call_function(name: str, args: Json) -> Any:
    if name == "ctc_loss":
        others = {key: value for key, value in args.items() if key != "logits"}
        return F.ctc_loss(args["logits"].log_softmax(2), **others)
    if name == "einsum":
        return torch.einsum(args["equation"], *args["operands"])
    if name == "hardsigmoid":  # PyTorch's own backward pass rounds 1/6 to float32
        return F.relu6(args["input"] + 3) / 6
    if name == "norm":
        return torch.linalg.vector_norm(**args)
    if name == "split":
        return torch.split(*args.values())
    if name in ("expand", "repeat", "unfold"):  # only methods
        return getattr(Tensor, name)(*args.values())
    if name == "im2col":
        return F.unfold(**args)
    if name == "mode":
        return torch.mode(**args).values
    if name in ("linalg.eigh", "linalg.qr", "linalg.svd"):  # the vectors have no fixed sign
        factors = getattr(torch.linalg, name[7:])(args["input"], **{k: v for k, v in args.items() if k != "input"})
        return [factor if factor.dim() < args["input"].dim() else factor.abs() for factor in factors]
    if name == "linalg.lstsq":
        return torch.linalg.lstsq(args["A"], args["B"], driver="gelsd").solution
    if "." in name:
        return attrgetter(name)(torch)(**args)
    return getattr(F if hasattr(F, name) else torch, name)(**args)


def function_case(file: CaseFile, args: Json) -> Json:
    # PyTorch has no gradient for a loss's weights.
    is_loss = file.name.endswith(("_loss", "entropy", "_with_logits"))
    constants: tuple[str, ...] = (*STATISTICS, "weight", "pos_weight") if is_loss else STATISTICS
    if file.name in WITHOUT_DERIVATIVE:
        constants = tuple(args)
    given = {key: fresh(value, key not in constants) for key, value in args.items()}
    outputs = file.backward(call_function(file.name, given))
    changed = {key: given[key] for key in STATISTICS if given.get(key) is not None}
    before = given | {key: args[key] for key in changed}
    return {"args": file.encode("args", before), "outputs": outputs, "after": file.encode("after", changed)}


def refusal_case(file: CaseFile, args: Json) -> Json:
    try:
        call_function(file.name, args)
    except (RuntimeError, IndexError, ValueError):
        return {"args": file.encode("args", args), "raises": True}
    raise AssertionError(f"PyTorch accepts a call of {file.name} that cases.py lists as wrong")


def call_module(module: nn.Module, args: Json) -> Any:
    if isinstance(module, nn.MultiheadAttention):
        return module(**args)[0]
    if not isinstance(module, (nn.RNNBase, nn.RNNCellBase)):
        return module(**args)
    x, state = args["input"], (args["h0"], args["c0"]) if "c0" in args else args.get("h0")
    if isinstance(module, nn.RNNCellBase):
        return module(x, state)
    if "lengths" in args:
        x = pack_padded_sequence(x, args["lengths"], module.batch_first, enforce_sorted=False)
    output, state = module(x, state)
    if "lengths" in args:
        output, _ = pad_packed_sequence(output, module.batch_first)
    return (output, *state) if isinstance(state, tuple) else (output, state)


def module_case(file: CaseFile, init: Json, args: Json, training: bool) -> Json:
    module = getattr(nn, file.name)(**init)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():  # so that no bias is 0 and no scale is 1
            tensor += torch.rand_like(tensor) / 8
    module.double().train(training)
    before = {key: buffer.clone() for key, buffer in module.named_buffers()}
    args = {key: fresh(value) for key, value in args.items()}
    outputs = file.backward(call_module(module, args))
    return {"init": init, "training": training, "state": file.encode("state", dict(module.named_parameters()) | before),
            "args": file.encode("args", args), "outputs": outputs,
            "after": file.encode("after", dict(module.named_buffers()))}


def optimizer_case(file: CaseFile, init: Json) -> Json:
    params = [cases.normal(3, 4), cases.normal(5), cases.normal()]
    case: Json = {"init": init, "params": file.encode("params", params), "steps": []}
    optimizer = getattr(torch.optim, file.name)(params, **init)
    for step in range(5):
        for i, param in enumerate(params):  # each parameter misses one step
            param.grad = None if step == i + 1 else cases.normal(*param.shape)
        grads = file.encode(f"grads{step}", [param.grad for param in params])
        optimizer.step()
        case["steps"].append({"grads": grads, "params": file.encode(f"params{step}", params)})
    return case


def scheduler_case(file: CaseFile, init: Json) -> Json:
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1, momentum=0.9)
    scheduler = getattr(torch.optim.lr_scheduler, file.name)(optimizer, **init)
    case: Json = {"init": init, "lr": [], "momentum": []}
    for _ in range(cases.SCHEDULE_STEPS):
        for key in ("lr", "momentum"):
            case[key].append(optimizer.param_groups[0][key])
        optimizer.step()
        scheduler.step()
    return case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where the files go; it is made if it is missing")
    parser.add_argument("--seed", type=int, default=0, help="of the inputs (default: 0)")
    args = parser.parse_args()
    try:
        args.folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make the folder {args.folder}: {error.strerror}")

    torch.manual_seed(args.seed)
    groups: list[tuple[str, Any, Any]] = [
        ("function", function_case, cases.functions()), ("function", refusal_case, cases.refusals()),
        ("module", module_case, cases.modules()), ("optimizer", optimizer_case, cases.optimizers()),
        ("scheduler", scheduler_case, cases.schedulers())]
    files: dict[str, CaseFile] = {}
    for kind, run, inputs in groups:
        for name, *given in inputs:
            file = files.setdefault(name, CaseFile(kind, name))
            file.cases.append({"id": len(file.cases)} | run(file, *given))
    for file in files.values():
        file.write(args.folder)
    count = sum(len(file.cases) for file in files.values())
    print(f"Wrote {count} cases of {len(files)} ops to {args.folder}, with PyTorch {torch.__version__}.")


if __name__ == "__main__":
    main()
