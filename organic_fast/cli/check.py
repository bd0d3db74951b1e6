"""Compare each backend that can run here with the reference, and print its errors and its speed."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="for the triton backend: cuda or cuda:N (default: a GPU if there is one)")
    parser.add_argument("--quick", action="store_true", help="use small networks in place of the paper's")


def run(args: Namespace) -> int:
    from dataclasses import replace

    from ..backends.check import SMALL, STAGES, compare, milliseconds_per_step, trial_job
    from ..backends.choice import BACKENDS, choose_device
    from ..prior.architecture import DiscriminatorSpec, GeneratorSpec

    job = trial_job(*SMALL if args.quick else (GeneratorSpec(), DiscriminatorSpec()), 1332)
    seconds, failed = 0.02 if args.quick else 0.5, False
    plain = {name: milliseconds_per_step(BACKENDS["reference"], job, stage, seconds) for name, stage in STAGES.items()}
    columns = "".join(f"{name:>13}" for name in ("layer error", "loss error", "image error"))
    print(f"{'backend':9}{'precision':11}{'tuning':17}{columns}{'ms/step':>9}{'speed-up':>10}")
    for name, kind in BACKENDS.items():
        here = replace(job, device=choose_device(args.device if name == "triton" else "cpu"))
        if name == "reference":
            continue
        if (
            objection := "no CUDA device is in use"
            if name == "triton" and here.device.type == "cpu"
            else kind.declines(here)
        ):
            print(f"{name:9}cannot run: {objection}")
            continue
        for precision in ("fp32", "auto"):
            for tuning, stage in STAGES.items():
                found = compare(kind, replace(here, precision=precision), stage)
                ms = milliseconds_per_step(kind, replace(here, precision=precision), stage, seconds)
                failed |= not found.passed
                errors = found.step.error, found.loss_error, found.image_error
                columns = "".join(f"{'' if error is None else format(error, '.1e'):>13}" for error in errors)
                verdict = "ok" if found.passed else f"FAILED; one step is worst in {found.step.where}"
                print(
                    f"{name:9}{found.precision:11}{tuning:17}{columns}{ms:9.3f}{plain[tuning] / ms:9.1f}x  {verdict}",
                    flush=True,
                )
    print(
        "Errors are relative to the reference in fp64: the worst layer's in one step, and in fp32 those of four steps."
    )
    print("Speed-ups are over the reference in fp32 on the CPU.")
    return int(failed)
