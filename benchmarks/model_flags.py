"""The flags of the `sdk` command that the benchmarks need to import a model."""

import argparse

from armplan import ModelOptions


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--output", action="append", default=[], metavar="NAME")
    parser.add_argument("--precision", choices=["float32", "fp16"])
    parser.add_argument("--frame", metavar="WxH:FORMAT")


def options_of(args: argparse.Namespace) -> ModelOptions:
    dims = dict(dim.split("=", 1) for dim in args.dim)
    return ModelOptions(outputs=args.output, precision=args.precision, dims=dims, frame=args.frame)
