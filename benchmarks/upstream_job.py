"""Times upstream ORGANIC (`organicoi`). It runs in upstream's own environment, in an empty folder.

python upstream_job.py weights           saves untrained networks as generator.h5 and discriminator.h5
python upstream_job.py job DATA.fits     its default job; then writes the time of a bare step to step.json
"""

import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from organic.organic import GAN, SPARCO

if sys.argv[1] == "weights":
    gan = GAN()
    gan.gen.save("generator.h5")
    gan.dis.save("discriminator.h5")
else:
    data = Path(sys.argv[2])
    gan = GAN(gen="generator.h5", dis="discriminator.h5")
    gan.opt._name = "Adam"
    star = SPARCO(fstar=0.597, UDstar=0.5, denv=0.42)
    gan.ImageReconstruction(data.name, star, data_dir=f"{data.parent}/", name="upstream")
    finished, seconds = time.time(), []
    noise, labels = np.random.default_rng(0).normal(size=(1, 100)), [np.ones(1), np.ones(1)]
    for _ in range(100):
        start = time.perf_counter()
        gan.gan.train_on_batch(noise, labels)
        seconds.append(time.perf_counter() - start)
    Path("step.json").write_text(json.dumps({"finished": finished, "ms": 1e3 * statistics.median(seconds)}))
