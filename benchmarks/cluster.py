"""What Dask adds to a bootstrap: the same draws in this process, and on a worker process for each core."""

import argparse
import time
from pathlib import Path

import torch
from distributed import Client, LocalCluster
from report import RESULTS, print_table, store
from truths import PS, STAR
from workloads import observations

import organic_fast as of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nboot", type=int, default=800)
    parser.add_argument("--out", type=Path, default=RESULTS / "cluster.json")
    args, data = parser.parse_args(), observations()

    def timed(executor: Client | None) -> tuple[float, of.Errors]:
        start = time.perf_counter()
        options = {"ps": PS, "recipe": "fast", "epochs": 200, "progress": False}
        errors = of.bootstrap(data, STAR, nboot=args.nboot, executor=executor, **options)
        return time.perf_counter() - start, errors

    alone, expected = timed(None)
    workers = {"n_workers": torch.get_num_threads(), "threads_per_worker": 1}
    with LocalCluster(host="127.0.0.1", dashboard_address=None, **workers) as cluster, Client(cluster) as client:
        seconds, errors = timed(client)  # with the workers' first import of torch
    row = {"draws": args.nboot, "seconds here": alone, "seconds on Dask": seconds, "ratio": seconds / alone}
    row["largest difference / peak"] = float(abs(errors.cube - expected.cube).max() / expected.cube.max())
    print_table([row])
    store(args.out, row)


if __name__ == "__main__":
    main()
