import argparse
import compileall
import os
import platform
import traceback

import pytest

from benchmarks import corpus
from benchmarks.suites import SUITES
from support import REPOSITORY

parser = argparse.ArgumentParser(
    "scripts/benchmark.sh",
    epilog="\n".join(f"{name:<12} {suite.__doc__}" for name, suite in SUITES.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("suites", nargs="*", choices=SUITES, metavar="SUITE", help="default: all")
chosen = parser.parse_args().suites or SUITES

corpus.HOME.mkdir(parents=True, exist_ok=True)
compileall.compile_dir(REPOSITORY / "src", quiet=1)  # As an installed program would be.
print(f"{os.process_cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
failed = []
for name in chosen:
    print(f"\n{name}: {SUITES[name].__doc__}", flush=True)
    try:
        for line in SUITES[name]():
            print(f"  {line}", flush=True)
    # One suite's failure, or a program that it lacks, must not cost the hours of the others.
    except Exception, pytest.skip.Exception:
        traceback.print_exc()
        failed.append(name)
if failed:
    raise SystemExit(f"Failed: {', '.join(failed)}")
