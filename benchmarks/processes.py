"""NeuMF on the paper's split, trained by two processes on loopback."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Report, paper_file

import neuralcf as ncf

TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
TRAIN = "-m neuralcf train --model neumf --batch-size 8192"


def main():
    report, started = Report(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.ncf")
        command = [*TORCHRUN.split(), *TRAIN.split(), paper_file("train.rating"), "-o", path]
        subprocess.run([sys.executable, "-m", *command], check=True, stdout=sys.stderr)
        took, model = time.perf_counter() - started, ncf.load(path)
    result = ncf.evaluate(model, paper_file("test.rating"), negatives=paper_file("test.negative"))
    report.quality(f"Two processes, {took:.0f} s", (result["hr"], result["ndcg"]), (0.665, 0.390))
    report.finish()


if __name__ == "__main__":
    main()
