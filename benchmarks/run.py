"""Runs every benchmark beside its peers, and prints the tables of docs/performance.md."""

import argparse
import compileall
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
BLOCK = re.compile(r"<!-- (\w+)\.py -->\n.*?<!-- end -->", re.DOTALL)


def main():
    known = BLOCK.findall(PAGE.read_text())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these of: {', '.join(known)}")
    parser.add_argument("--write", action="store_true", help="also put the tables into that page")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"there is no benchmark {unknown.pop()}")
    for folder in ("synchro", "predicates", "apps"):
        compileall.compile_dir(ROOT / folder, quiet=2)  # as pip has done for the peers
    for name in options.names or known:
        with tempfile.TemporaryDirectory() as scratch:
            env = os.environ | {"SYNCHRO_HISTORY": f"{scratch}/history.sqlite"}
            command = [sys.executable, ROOT / "benchmarks" / f"{name}.py"]
            tables = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env).stdout.strip()
        print(f"## {name}\n\n{tables}\n", flush=True)
        if options.write:
            text = PAGE.read_text()
            old = next(block for block in BLOCK.finditer(text) if block[1] == name)
            PAGE.write_text(text.replace(old[0], f"<!-- {name}.py -->\n{tables}\n<!-- end -->"))


if __name__ == "__main__":
    main()
