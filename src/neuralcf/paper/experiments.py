"""The paper's experiments, as runs that are saved one by one so that the whole can resume."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from neuralcf.files import replacing
from neuralcf.models.accessors import clone, settings_text
from neuralcf.models.base import Model
from neuralcf.models.gmf import GMF
from neuralcf.models.ials import IALS
from neuralcf.models.item_knn import ItemKNN
from neuralcf.models.mf import MF
from neuralcf.models.mlp import MLP
from neuralcf.models.neumf import NeuMF
from neuralcf.models.popularity import Popularity
from neuralcf.models.settings import fields_of
from neuralcf.paper.authors import BestOnTest, Dataset

Result: TypeAlias = dict[str, Any]
"""One run: its metrics chosen on `validation` and by the `authors`' protocol, and its `curve`."""
Series: TypeAlias = dict[str, dict[int, Result]]
"""For each line of a table or figure, the result at each value of what is varied."""

EXPERIMENTS = ("pretraining", "models", "k", "epochs", "depth", "negatives")
_WIDEST_INPUT = 256
# With 8 factors the usual tower matches the paper. With 64 a deeper one takes hours, for no gain.
_DEEP_FACTORS = 16, 32
_DEEP = 4
_BATCH_SIZE = 256
_NEGATIVES = (1, 2, 4, 7, 10)
_FINE_TUNING_EPOCHS = 2


def tower(factors: int, hidden: int = 3) -> tuple[int, ...]:
    """Return the widths of an MLP that halve down to `factors`, as in the authors' code."""
    return tuple(factors << level for level in range(hidden, -1, -1))


@dataclass
class Experiments:
    """The paper's experiments. Each method in `EXPERIMENTS` returns one of its tables or plots.

    Attributes:
        dataset: What to train and test on.
        folder: Where each run's result is saved. A run that is there is not repeated.
        factors: The numbers of predictive factors to try.
        max_epochs: The most epochs of any run.
        seed: The models' `random_state`.
        threads: How many cores to use.
        say: Called with a line of progress after each run.
        device: Where to train. The batch size and the learning rate are the same on any.
        hidden_layers: The depth of every tower. None is 3, or less where the input would pass 256.
    """

    dataset: Dataset
    folder: Path
    factors: Sequence[int]
    max_epochs: int
    seed: int
    threads: int | None
    say: Callable[[str], None]
    device: str = "cpu"
    hidden_layers: int | None = None

    def pretraining(self) -> Series:
        """Return NeuMF with and without pre-training, by the number of factors.

        Unless `hidden_layers` is given, a third line has the deeper tower that comes nearer to the
        paper's figures.
        """
        series = {"pre-trained": {size: self._pretrained(size) for size in self.factors}}
        if not self.hidden_layers and (sizes := [n for n in self.factors if n in _DEEP_FACTORS]):
            deep = {size: self._pretrained(size, _DEEP) for size in sizes}
            series[f"pre-trained, {_DEEP} hidden layers"] = deep
        plain = {size: self._run(self._network(NeuMF, size)) for size in self.factors}
        return series | {"from scratch": plain}

    def models(self) -> Series:
        """Return every model, by the number of factors."""
        by_size = {size: self._all_models(size) for size in self.factors}
        names = by_size[self.factors[0]]
        return {name: {size: runs[name] for size, runs in by_size.items()} for name in names}

    def k(self) -> Series:
        """Return every model at the most factors, by the length of the list."""

        def at(result: Result, k: int) -> Result:
            return {
                protocol: {name: values[k - 1] for name, values in result[protocol]["by_k"].items()}
                for protocol in ("validation", "authors")
            }

        runs = self._all_models(max(self.factors))
        return {name: {k: at(result, k) for k in range(1, 11)} for name, result in runs.items()}

    def epochs(self) -> Series:
        """Return GMF, MLP and NeuMF at the fewest factors, by epoch."""
        runs = (self._run(self._network(kind, min(self.factors))) for kind in (GMF, MLP, NeuMF))
        return {
            run["curve"][0]["stage"]: {point["epoch"]: {"epoch": point} for point in run["curve"]}
            for run in runs
        }

    def depth(self) -> Series:
        """Return MLP by its number of hidden layers, at the two smallest numbers of factors."""
        return {
            f"{size} factors": {
                hidden: self._run(clone(self._network(MLP, size), layers=tower(size, hidden)))
                for hidden in range(5)
            }
            for size in sorted(self.factors)[:2]
        }

    def negatives(self) -> Series:
        """Return GMF, MLP and NeuMF at the fewest factors, by the negatives for each positive."""
        models = [self._network(kind, min(self.factors)) for kind in (GMF, MLP, NeuMF)]
        return {
            type(model).__name__: {n: self._run(clone(model, negatives=n)) for n in _NEGATIVES}
            for model in models
        }

    def _all_models(self, size: int) -> dict[str, Result]:
        schedule: dict[str, Any] = {
            "factors": size,
            "epochs": self.max_epochs,
            "random_state": self.seed,
        }
        return {
            "Popularity": self._run(Popularity()),
            "ItemKNN": self._run(ItemKNN()),
            "BPR": self._run(MF(loss="bpr", batch_size=_BATCH_SIZE, **schedule)),
            "eALS": self._run(IALS(popularity_exponent=0.4, **schedule)),
            "GMF": self._run(self._network(GMF, size)),
            "MLP": self._run(self._network(MLP, size)),
            "NeuMF": self._pretrained(size),
        }

    def _network(self, kind: type[Model], size: int, hidden: int | None = None) -> Model:
        usual = max((n for n in (2, 3) if size << n <= _WIDEST_INPUT), default=1)
        settings: dict[str, Any] = {
            "factors": size,
            "layers": tower(size, self.hidden_layers or hidden or usual),
            "l2": 0.0,
            "averaging": 0.0,
            "patience": 4,
            "batch_size": _BATCH_SIZE,
        }
        settings |= {"epochs": self.max_epochs, "random_state": self.seed}
        return kind(**{name: settings[name] for name in settings if name in fields_of(kind)})

    def _pretrained(self, size: int, hidden: int | None = None) -> Result:
        """Fine-tune NeuMF twice: from the GMF and MLP that each of the two protocols chose."""
        parts = [self._network(kind, size, hidden) for kind in (GMF, MLP)]
        for part in parts:
            self._run(part)
        epochs = min(self.max_epochs, _FINE_TUNING_EPOCHS)
        model = self._network(NeuMF, size, hidden)
        model = clone(model, pretrain=True, epochs=epochs, patience=None)
        result = {}
        for protocol in "validation", "authors":
            files = [self._path(part).with_suffix(f".{protocol}.ncf") for part in parts]
            run = self._run(model, f" from {protocol} parts", start_from=files)
            result[protocol] = run[protocol]
        return result

    def _run(self, model: Model, variant: str = "", **fit_options: Any) -> Result:
        """Return a run's saved result, after training and testing the model if there is none."""
        path = self._path(model, variant)
        if not path.exists():
            started = time.perf_counter()
            best_on_test = BestOnTest(self.dataset, self.threads)
            fit_options |= {"device": self.device, "threads": self.threads, "progress": False}
            model.fit(self.dataset.train, on_epoch=best_on_test, **fit_options)
            metrics = self.dataset.metrics(model, self.threads)
            best = best_on_test.best if best_on_test.curve else metrics
            if isinstance(model, GMF | MLP) and best_on_test.model:  # For pre-training.
                model.save(path.with_suffix(".validation.ncf"))
                best_on_test.model.save(path.with_suffix(".authors.ncf"))
            seconds = time.perf_counter() - started
            result = {"validation": metrics, "authors": best, "curve": best_on_test.curve}
            name = settings_text(model)
            with replacing(path) as draft:
                draft.write_text(json.dumps(result | {"model": name, "seconds": seconds}))
            self.say(f"{name}{variant}: HR {metrics['hr']:.4f} in {seconds:.0f} s")
        return dict(json.loads(path.read_text()))

    def _path(self, model: Model, variant: str = "") -> Path:
        """Return a run's file, named by its settings and data so that no stale run is reused."""
        identity = repr((model.get_params(), variant, self.max_epochs, self._data_digest))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:10]
        return self.folder / f"{type(model).__name__.lower()}-{digest}.json"

    @cached_property
    def _data_digest(self) -> str:
        train = self.dataset.train
        evaluator = self.dataset.evaluator
        arrays = *evaluator.targets, *(evaluator.candidates or ())
        tests = b"".join(np.asarray(array).tobytes() for array in arrays)
        return train.digest() + hashlib.sha256(tests).hexdigest()
