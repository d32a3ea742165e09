"""Turns the C++ blocks of Markdown pages into snippets.cpp, and those that launch kernels into snippets.cu.

Functions that a block defines go into a namespace of its own, and the rest of it into a function there.
context.h declares the names that the blocks take for granted.
"""

import re
import sys
from pathlib import Path

BLOCK = re.compile(r"^```cpp\n(.*?)^```", re.MULTILINE | re.DOTALL)
FUNCTION = re.compile(r"^[A-Za-z][\w:]* \w+\([^\n]*\) \{\n.*?^\}\n", re.MULTILINE | re.DOTALL)
PREAMBLE = re.compile(r"^(#include|using namespace) .*$", re.MULTILINE)


def as_namespace(block: str, name: str, place: str) -> str:
    code = PREAMBLE.sub("", block)
    if "int main(" in code:
        return f"namespace {name} {{\n{place}\n{code}}}\n"
    functions = "".join(FUNCTION.findall(code))
    statements = FUNCTION.sub(lambda function: "\n" * function[0].count("\n"), code)
    return f"namespace {name} {{\n{place}\n{functions}void block() {{\n{place}\n{statements}}}\n}}\n"


def main(folder: str, *pages: str) -> None:
    sources: dict[str, list[str]] = {"cpp": [], "cu": []}
    for page in pages:
        text = Path(page).read_text()
        for match in BLOCK.finditer(text):
            blocks = sources["cu" if "<<<" in match[1] else "cpp"]
            line = text.count("\n", 0, match.start(1)) + 1
            blocks.append(as_namespace(match[1], f"reel::manual::block{len(blocks)}", f'#line {line} "{Path(page).name}"'))
    for suffix, blocks in sources.items():
        if not blocks:
            sys.exit(f"extract: the pages have no block for snippets.{suffix}")
        Path(folder, f"snippets.{suffix}").write_text('#include "context.h"\n' + "".join(blocks))


if __name__ == "__main__":
    main(*sys.argv[1:])
