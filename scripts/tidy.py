#!/usr/bin/env python3
"""Runs clang-tidy on the C++ files of a finished build, in parallel.

A file that passed is not checked again until it, one of the project's headers
that it includes, its flags or the checks change.
"""

import argparse
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CLANG_TIDY = "clang-tidy-19"
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "reel-tidy"


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def included_files(build: Path) -> dict[str, list[Path]]:
    """The project's own files that each object was compiled from."""
    listing = subprocess.run(["ninja", "-C", build, "-t", "deps"], capture_output=True, text=True, check=True).stdout
    files: dict[str, list[Path]] = {}
    for block in listing.strip().split("\n\n"):
        target, *lines = block.splitlines()
        paths = (Path(line.strip()) for line in lines if not line.strip().startswith("/usr/"))
        files[target.split(":")[0]] = [path for path in ((build / each).resolve() for each in paths) if ROOT in path.parents]
    return files


def clang_flags(command: str) -> list[str]:
    """The flags that decide how a file is parsed. GCC's tuning and warning flags are left out."""
    words = shlex.split(command)
    flags = []
    for before, word in zip(words, words[1:]):
        if word.startswith(("-D", "-I", "-isystem", "-std=", "-fopenmp")) or before == "-isystem":
            flags.append(word)
    return flags


def check(source: Path, flags: list[str], inputs: list[Path]) -> str:
    """Returns what clang-tidy objects to."""
    settings = [CLANG_TIDY, digest(ROOT / ".clang-tidy"), *(flag for flag in flags if "/" not in flag and flag != "-isystem")]
    mark = PASSES / hashlib.sha256(" ".join(settings + sorted(map(digest, {source, *inputs}))).encode()).hexdigest()
    if mark.exists():
        return ""
    run = subprocess.run([CLANG_TIDY, "--quiet", source, "--", *flags], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        return run.stdout or run.stderr or f"{source}: clang-tidy ended with status {run.returncode}\n"
    mark.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a Ninja build folder")
    parser.add_argument("files", type=Path, nargs="*", help="by default all")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    build = args.build.resolve()
    chosen = {path.resolve() for path in args.files}
    PASSES.mkdir(parents=True, exist_ok=True)

    included = included_files(build)
    jobs = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source.suffix != ".cpp" or build in source.parents or (chosen and source not in chosen):
            continue
        words = shlex.split(entry["command"])
        target = words[words.index("-o") + 1]
        if target not in included:
            sys.exit(f"tidy: {source} has not been built")
        jobs.append((source, clang_flags(entry["command"]), included[target]))

    failed = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for objection in pool.map(lambda job: check(*job), jobs):
            print(objection, end="", flush=True)
            failed += bool(objection)
    print(f"clang-tidy: {len(jobs) - failed} files are clean, {failed} are not")
    return 1 if failed or not jobs else 0


if __name__ == "__main__":
    sys.exit(main())
