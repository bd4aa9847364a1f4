"""The steps of which the procedures of all kinds of run are made."""

import time

from graphter.config.tree import Config, as_probed
from graphter.evaluation.scoring import Answers, answers
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.files import ENCODER_FILE, load_encoder, load_model, save_encoder
from graphter.models.predictor import Predictor
from graphter.probes.fitting import validation_answers
from graphter.runs.pretraining import PretrainResult, run_pretraining
from graphter.runs.probing import ProbeResult, encoder_for, run_probe
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.records import Run, Sweep
from sweeps.records.runs import position_of
from sweeps.trial.data import data_of

Metrics = dict[str, float]


class Scorer:
    """Trains and scores one seed of one run, in that seed's folder. Every worker of the run makes the same calls.

    Training ends early if `reporter` says so.
    """

    def __init__(self, sweep: Sweep, run: Run, config: Config, folder: Location, reporter: Reporter) -> None:
        self.sweep, self.folder, self._run, self._pretraining, self._reporter = sweep, folder, run, config, reporter
        self.config = as_probed(config)  # the probe's clouds may be larger than pretraining's
        self.data = data_of(sweep, self.config)
        self.trained: PretrainResult | None = None
        for split in filter(self.data.sizes.get, ("train", "val", *["test"] * run.is_last)):
            self.data.load(split)  # now, since a deadline keeps back only the time of the probe itself
        self.scoring_began = time.monotonic()

    def train(self, epoch: int) -> bool:
        """Pretrain up to `epoch`, unless the sweep has a given encoder. Returns whether there was time for that."""
        if not self.sweep.spec.encoder:
            data = data_of(self.sweep, self._pretraining)
            self.trained = run_pretraining(self._pretraining, data, self.folder, self._reporter, until=epoch)
        self.scoring_began = time.monotonic()
        return self.trained is None or self.trained.epochs >= epoch

    def probe_trained(self, test: bool = False) -> tuple[Metrics, Location]:
        """Probe the encoder as `train` left it. Returns the metrics and the model's file."""
        path = self.trained.encoder if self.trained else self.sweep.spec.encoder or ""
        if self.trained and self.config.data == self._pretraining.data:
            probed = self.probe(self.encoder(path), self._probe_folder, test, calibrated=True)
        else:
            probed = self.probe(self.encoder(path), self._probe_folder, test)
            self._keep(self.encoder(probed.model))
        return probed.metrics | self.losses, probed.model

    def keep_unprobed(self) -> None:
        """Save the encoder for clouds of the probe's size, as `probe_trained` would."""
        if self.trained and self.config.data != self._pretraining.data:
            self._keep(encoder_for(self.encoder(self.trained.encoder), self.config, self.data, Reporter(), False))

    @property
    def losses(self) -> Metrics:
        losses = {"loss": self.trained.loss, "guess_loss": self.trained.guess_loss} if self.trained else {}
        return {name: value for name, value in losses.items() if value is not None}

    def probe(
        self, encoder: Encoder | None, out: Location, test: bool = False, calibrated: bool = False
    ) -> ProbeResult:
        """Fit the probe and score it. Without `encoder`, it probes an untrained one."""
        folds = self.config.probe.folds or self.sweep.folds_of(self._run)
        return run_probe(
            encoder, self.config, self.data, out, Reporter(), folds=folds, test=test, calibrated=calibrated
        )

    def encoder(self, path: Location | str) -> Encoder:
        return workers.from_leader(lambda: load_encoder(path, self.config.model.k))

    def on_validation(self, model: Location) -> Answers:
        return validation_answers(self._model(model), self.data, model.parent, Reporter())

    def on_test(self, model: Location) -> Answers:
        return answers(self._model(model), self.data.load("test"), "test", Reporter())

    def keep_shape_scores(self, run: Run, by_split: dict[str, Answers]) -> None:
        """Store each shape's score, from which the finals' intervals are computed."""
        scores = {split: each.shape_scores(self.sweep.spec.measure) for split, each in by_split.items()}
        workers.from_leader(lambda: self.sweep.write_shape_scores(run, scores))

    @property
    def _probe_folder(self) -> Location:
        if self.trained is None:
            return self.folder if self._run.role is None else self.sweep.probe_folder(self._run, 0)
        return self.folder / self._run.probe_name(position_of(self.trained.epochs, self.trained.steps))

    def _keep(self, scored: Encoder) -> None:
        """Save an encoder under other settings than its pretraining's, as it is to be registered."""
        workers.from_leader(lambda: self._probe_folder.mkdir(parents=True, exist_ok=True))
        workers.from_leader(lambda: save_encoder(scored, self._probe_folder / ENCODER_FILE))

    def _model(self, path: Location) -> Predictor:
        return workers.from_leader(lambda: load_model(path)).to(workers.pick_device(self.config.device))
