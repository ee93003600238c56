"""Says which digit each drawing shows. It runs on the board, or with --host on a laptop that drives the board."""

import argparse
import sys
from pathlib import Path

import numpy as np

SHADES = ".-+*#"  # from paper to ink


def read_drawing(file):
    marks = "".join(file.read_text(encoding="utf-8-sig").split())
    if len(marks) != 8 * 8 or set(marks) - set(SHADES):
        sys.exit(f"{file}: a drawing is 8 lines of 8 of the marks {SHADES}")
    return np.array([SHADES.index(mark) / (len(SHADES) - 1) for mark in marks], np.float32).reshape(1, 8, 8, 1)


def load(bundle, host):
    if host:
        import armplan

        return armplan.Job(bundle, target=armplan.Target(host=host)).load()
    sys.path.insert(0, bundle)
    from armplan_runtime import Model

    return Model(bundle)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("drawings", nargs="+", type=Path)
    parser.add_argument("--host", help="[user@]host[:port] of the board")
    arguments = parser.parse_args()
    with load(arguments.bundle, arguments.host) as model:
        for file in arguments.drawings:
            (probabilities,) = model.run({"image": read_drawing(file)})["probabilities"]
            print(f"{probabilities.argmax()} ({probabilities.max():.0%})")


if __name__ == "__main__":
    main()
