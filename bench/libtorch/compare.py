#!/usr/bin/env python3
"""Builds overhead.cpp against the libtorch of this Python's PyTorch, and runs it beside `reel-bench overhead`."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

HERE = Path(__file__).resolve().parent


def microseconds(command: list[str]) -> float:
    """The better of two runs."""
    runs = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    return min(float(json.loads(output)["us_per_op"]) for output in runs)


def build(program: Path) -> None:
    # pip keeps libtorch inside the package, and conda in the environment's own folders.
    roots = [Path(torch.__file__).parent, Path(sys.prefix)]
    root = next(each for each in roots if (each / "include/torch/csrc/api/include").exists())
    libraries = ["torch", "torch_cpu", "c10", *(["torch_cuda"] if torch.cuda.is_available() else [])]
    subprocess.run(["g++", "-std=c++20", "-O2", HERE / "overhead.cpp", "-o", program,
                    f"-I{root}/include", f"-I{root}/include/torch/csrc/api/include", f"-L{root}/lib",
                    f"-Wl,-rpath,{root}/lib,--no-as-needed,--allow-shlib-undefined",
                    *(f"-l{name}" for name in libraries)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default=str(HERE.parents[1] / "build/dev/bin/reel-bench"), help="the reel-bench to run")
    parser.add_argument("--program", type=Path, help="keeps the libtorch program here, and reuses it")
    parser.add_argument("--devices", default="cpu,cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = args.program or Path(folder) / "overhead"
        if not program.exists():
            build(program)
        for device in filter(None, args.devices.split(",")):
            ours = microseconds([args.bench, "overhead", "--device", device])
            theirs = microseconds([str(program), device])
            print(f"{device}: reel {ours:.2f} µs per op, libtorch {torch.__version__} {theirs:.2f}, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
