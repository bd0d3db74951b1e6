"""Train a prior. The same command resumes an interrupted training from its checkpoint."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS  # so that the defaults stay those of `train`
    add = parser.add_argument
    add("source", nargs="+", metavar="SOURCE", help="broad, disc, pinwheel or star; or FITS images, cubes or a folder")
    add("--out", required=True, metavar="FOLDER", help="for the prior, its checkpoint and its plots")
    add("--emulate", type=int, metavar="N", help="batches of regression (default 10000)")
    add("--adversarial", type=int, metavar="N", help="batches of the paper's Algorithm 1 (default 0; the paper: 27250)")
    add(
        "--critique", type=int, metavar="N", help="batches for the discriminator alone (default 1000, or 0 after those)"
    )
    add("--start", metavar="PRIOR", help="a prior to go on from")
    add("--npix", type=int, metavar="N", help="image width (default 128)")
    add("--latent", type=int, metavar="N", help="length of the latent vector")
    add("--widths", type=int, nargs="+", metavar="N", help="channels of the generator's layers")
    add("--models", type=int, metavar="N", help="discs to ray-trace (default 8000)")
    add("--batch", type=int, metavar="N", help="images in a batch of regression (default 32)")
    add("--seed", type=int, metavar="N", help="default 0")
    add("--name", help="recorded in the prior, and in every result made with it")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--quiet", dest="progress", action="store_false", help="show no progress bar")
    add("--overwrite", action="store_true", help="replace a finished prior in the folder")


def run(args: Namespace) -> None:
    from ..api.train import PRIOR_FILE, train

    options = {name: value for name, value in vars(args).items() if name not in ("run", "source")}
    train(args.source[0] if len(args.source) == 1 else args.source, **options)
    print(f"Wrote {Path(args.out) / PRIOR_FILE}")
