"""Fault injection: run an action just before or after a real function runs.

As a script: `faults.py '[target, when, call, signal]' ARGUMENTS` runs the real command, which
sends itself the signal at that point.
"""

import inspect
import itertools
import json
import pkgutil
import signal
import sys


def wrap(target, when, action, call=1, setattr=setattr):
    """Run `action` "before" or "after" the `call`th call of `target`, or each one if None."""
    owner_name, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    def inject(moment, number):
        if moment == when and call in (number, None):
            action()

    def blocking(*args, **kwargs):
        inject("before", number := next(calls))
        result = original(*args, **kwargs)
        inject("after", number)
        return result

    async def waiting(*args, **kwargs):
        inject("before", number := next(calls))
        result = await original(*args, **kwargs)
        inject("after", number)
        return result

    setattr(owner, name, waiting if inspect.iscoroutinefunction(original) else blocking)


if __name__ == "__main__":
    from h2hdb_ingest.cli.main import main

    target, when, call, name = json.loads(sys.argv[1])
    # Signal this thread. A signal to the process would let it run on and take the next lock.
    wrap(target, when, lambda: signal.raise_signal(signal.Signals[name]), call)
    sys.exit(main(sys.argv[2:]))
