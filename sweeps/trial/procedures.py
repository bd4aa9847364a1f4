"""What one seed of a trial scores, for each part that a trial can play."""

from graphter.config.tree import Config, as_probed, resolved_config
from graphter.evaluation.scoring import Answers, answers
from graphter.io.storage import Location
from graphter.models.encoder import Encoder
from graphter.models.files import ENCODER_FILE, MODEL_FILE, load_encoder, load_model, save_encoder
from graphter.models.predictor import Predictor
from graphter.probes.fitting import validation_answers
from graphter.runs.pretraining import run_pretraining
from graphter.runs.probing import run_probe
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.records import AFTER_FINETUNING, PICTURE_FILE, Sweep, Trial
from sweeps.trial.data import data_of

Metrics = dict[str, float]


class Judge:
    """`config` and `data` are those of the probe, whose clouds may be larger than pretraining's."""

    def __init__(self, sweep: Sweep, trial: Trial, config: Config, folder: Location) -> None:
        self.sweep, self.trial, self.folder = sweep, trial, folder
        self._pretraining, self.config = config, as_probed(config)
        self._resized = self.config.data != config.data
        self.data = data_of(sweep, self.config, with_unlabelled=not self._resized)

    def measure(self, epoch: int) -> Metrics:
        """After `epoch` epochs of pretraining."""
        if self.trial.role == "test":
            return self._test(epoch)
        if self.trial.role == "comparison":
            return self._compare()
        if self.trial.number is None:
            return self._score(None, self.folder, epoch)
        if self.sweep.spec.encoder:
            return self._score_and_keep(self.sweep.spec.encoder, self.folder, epoch)
        data, out = data_of(self.sweep, self._pretraining), self.folder / f"probe-{epoch}"
        pretrained = run_pretraining(self._pretraining, data, self.folder, Reporter(), until=epoch)
        if self._resized:
            metrics = self._score_and_keep(pretrained.encoder, out, epoch)
        else:
            metrics = self._score(self._load(pretrained.encoder), out, epoch, calibrated=True)
        return {**metrics, "loss": pretrained.loss, "guess_loss": pretrained.guess_loss}

    def _score_and_keep(self, path: Location | str, out: Location, epoch: int) -> Metrics:
        """The copy that is scored has other settings than the file, and is the one to register."""
        metrics = self._score(self._load(path), out, epoch)
        scored = self._load(out / MODEL_FILE)
        workers.from_leader(lambda: save_encoder(scored, out / ENCODER_FILE))
        return metrics

    def _score(self, encoder: Encoder | None, out: Location, epoch: int, calibrated: bool = False) -> Metrics:
        """Without `encoder`, that of an untrained one."""
        sweep, trial, config, data = self.sweep, self.trial, self.config, self.data
        is_last = sweep.is_last(trial, epoch)
        for_paper = sweep.spec.paper is not None and trial.role is None and is_last
        probed = run_probe(
            encoder, config, data, out, Reporter(), folds=self._folds, test=for_paper, calibrated=calibrated
        )
        if trial.role is None or not is_last:
            return probed.metrics
        model = self._on_device(probed.model)
        validated = validation_answers(model, data, out, Reporter())
        if trial.role == "untrained":
            tested = self._on_test(model)
            self._keep_shape_scores({"val": validated, "test": tested})
            return probed.metrics | tested.metrics("test")
        from graphter.visualization import (
            pictures,  # matplotlib and scikit-learn would slow down every trial's start
            plots,
        )

        workers.from_leader(lambda: plots.save(pictures.mistakes(validated, data.up), self.folder / PICTURE_FILE))
        self._keep_shape_scores({"val": validated})
        return probed.metrics

    def _test(self, epoch: int) -> Metrics:
        tested = self._on_test(self._on_device(self.sweep.probe_folder(self.trial.source, epoch) / MODEL_FILE))
        self._keep_shape_scores({"test": tested})
        return tested.metrics("test")

    def _compare(self) -> Metrics:
        """A finetuned encoder also gets the linear probe, which measures it as the frozen ones are measured."""
        path = self.sweep.spec.encoder or self.sweep.folder(self.trial.source) / ENCODER_FILE
        encoder = None if self.trial.number is None else self._load(path)
        probed = run_probe(encoder, self.config, self.data, self.folder, Reporter(), folds=self._folds)
        found = {"test": self._on_test(self._on_device(probed.model))}
        if self.config.probe.kind == "finetune":
            linear = resolved_config(self.config.model_dump(), {"probe.kind": "linear"})
            again = run_probe(self._load(probed.model), linear, self.data, self.folder / "linear", Reporter(), folds=1)
            found[AFTER_FINETUNING] = self._on_test(self._on_device(again.model))
        self._keep_shape_scores(found)
        return probed.metrics | found["test"].metrics("test")

    @property
    def _folds(self) -> int:
        return self.config.probe.folds or self.sweep.folds

    def _load(self, path: Location | str) -> Encoder:
        return workers.from_leader(lambda: load_encoder(path, self.config.model.k))

    def _on_device(self, path: Location) -> Predictor:
        return workers.from_leader(lambda: load_model(path)).to(workers.pick_device(self.config.device))

    def _on_test(self, model: Predictor) -> Answers:
        return answers(model, self.data.load("test"), "test", Reporter())

    def _keep_shape_scores(self, found: dict[str, Answers]) -> None:
        scores = {split: each.shape_scores(self.sweep.spec.measure) for split, each in found.items()}
        workers.from_leader(lambda: self.sweep.write_shape_scores(self.trial, scores))
