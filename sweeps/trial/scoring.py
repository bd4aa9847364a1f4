"""The steps of which the procedures of all kinds of run are made."""

from graphter.config.tree import Config, as_probed
from graphter.evaluation.scoring import Answers, answers
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.files import ENCODER_FILE, load_encoder, load_model, save_encoder
from graphter.models.predictor import Predictor
from graphter.probes.fitting import validation_answers
from graphter.runs.pretraining import run_pretraining
from graphter.runs.probing import ProbeResult, run_probe
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.records import Run, Sweep
from sweeps.trial.data import data_of

Metrics = dict[str, float]


class Scorer:
    """Trains and scores one seed of one run, in that seed's folder. Every worker of the run makes the same calls."""

    def __init__(self, sweep: Sweep, config: Config, folder: Location) -> None:
        self.sweep, self.folder, self._pretraining = sweep, folder, config
        self.config = as_probed(config)  # the probe's clouds may be larger than pretraining's
        self.data = data_of(sweep, self.config)

    def train_and_probe(self, epoch: int, test: bool = False) -> tuple[Metrics, Location]:
        """Pretrain up to `epoch`, or take the sweep's given encoder, and probe it. Returns metrics and the model."""
        if self.sweep.spec.encoder:
            probed = self._probe_and_keep(self.sweep.spec.encoder, self.folder, test)
            return probed.metrics, probed.model
        data, out = data_of(self.sweep, self._pretraining), self.folder / f"probe-{epoch}"
        pretrained = run_pretraining(self._pretraining, data, self.folder, Reporter(), until=epoch)
        if self.config.data != self._pretraining.data:
            probed = self._probe_and_keep(pretrained.encoder, out, test)
        else:
            probed = self.probe(self.encoder(pretrained.encoder), out, test, calibrated=True)
        guess = {} if pretrained.guess_loss is None else {"guess_loss": pretrained.guess_loss}
        return {**probed.metrics, "loss": pretrained.loss, **guess}, probed.model

    def probe(
        self, encoder: Encoder | None, out: Location, test: bool = False, calibrated: bool = False
    ) -> ProbeResult:
        """Fit the probe and score it. Without `encoder`, it probes an untrained one."""
        folds = self.config.probe.folds or self.sweep.folds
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

    def _probe_and_keep(self, path: Location | str, out: Location, test: bool) -> ProbeResult:
        """Probe an encoder under other settings than its file's, and save it as it was scored, to be registered."""
        probed = self.probe(self.encoder(path), out, test)
        scored = self.encoder(probed.model)
        workers.from_leader(lambda: save_encoder(scored, out / ENCODER_FILE))
        return probed

    def _model(self, path: Location) -> Predictor:
        return workers.from_leader(lambda: load_model(path)).to(workers.pick_device(self.config.device))
