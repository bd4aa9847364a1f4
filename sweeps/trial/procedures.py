"""One short procedure for each kind of run. Each returns the metrics of one seed after `epoch` epochs."""

from functools import singledispatch

from graphter.config.run_record import read_record
from graphter.config.tree import resolved_config
from graphter.io.storage import Location
from graphter.models.files import ENCODER_FILE, MODEL_FILE
from graphter.runs.probing import run_probe
from graphter.runtime import workers
from graphter.runtime.reporter import Reporter
from sweeps.records import (
    AFTER_FINETUNING,
    PICTURE_FILE,
    Baseline,
    ComparisonRun,
    FinalistRun,
    Run,
    Survivor,
    SurvivorBaseline,
    Trial,
    UntrainedRun,
    WinnerTest,
)
from sweeps.trial.scoring import Metrics, Scorer


@singledispatch
def measure(run: Run, scorer: Scorer, epoch: int) -> Metrics:
    """Do the work of `run` up to `epoch`, by the procedure for its kind. Without metrics, it was cut."""
    raise TypeError(f"{type(run).__name__} has no procedure.")


@measure.register
def _trial(run: Trial, scorer: Scorer, epoch: int) -> Metrics:
    """Only a paper's preset looks at test, since its tables choose nothing."""
    sweep, arrived = scorer.sweep, scorer.train(epoch)
    ends = epoch == sweep.probe_epochs[-1] or not arrived
    metrics, model = scorer.probe_trained(test=sweep.spec.paper is not None and ends)
    if sweep.spec.default and arrived and scorer.folder == sweep.folder(run):
        scores = scorer.on_validation(model).shape_scores(sweep.spec.measure)
        workers.from_leader(lambda: sweep.write_rung_shape_scores(run, epoch, scores))
    return metrics


@measure.register
def _survivor(run: Survivor, scorer: Scorer, epoch: int) -> Metrics:
    scorer.train(epoch)
    if not scorer.sweep.spec.labelled:
        scorer.keep_unprobed()
        return scorer.losses
    metrics, model = scorer.probe_trained()
    return metrics | _validated_and_tested(run, scorer, model)


@measure.register
def _survivors_baseline(run: SurvivorBaseline, scorer: Scorer, epoch: int) -> Metrics:
    probed = scorer.probe(None, scorer.folder)
    return probed.metrics | _validated_and_tested(run, scorer, probed.model)


def _validated_and_tested(run: Run, scorer: Scorer, model: Location) -> Metrics:
    """Keep each shape's score on validation and on test, if the data has that split. Returns the test metrics."""
    found = {"val": scorer.on_validation(model)}
    found |= {"test": scorer.on_test(model)} if scorer.data.sizes.get("test") else {}
    scorer.keep_shape_scores(run, found)
    return found["test"].metrics("test") if "test" in found else {}


@measure.register
def _baseline(run: Baseline, scorer: Scorer, epoch: int) -> Metrics:
    return scorer.probe(None, scorer.folder, test=scorer.sweep.spec.paper is not None).metrics


@measure.register
def _finalist(run: FinalistRun, scorer: Scorer, epoch: int) -> Metrics:
    from graphter.visualization import pictures, plots  # matplotlib would slow down the start of every trial

    if not scorer.train(epoch):
        return {}  # it would not compare with the other seeds and finalists
    metrics, model = scorer.probe_trained()
    if epoch == scorer.sweep.probe_epochs[-1]:
        validated, picture = scorer.on_validation(model), scorer.folder / PICTURE_FILE
        workers.from_leader(lambda: plots.save(pictures.mistakes(validated, scorer.data.up), picture))
        scorer.keep_shape_scores(run, {"val": validated})
    return metrics


@measure.register
def _untrained(run: UntrainedRun, scorer: Scorer, epoch: int) -> Metrics:
    probed = scorer.probe(None, scorer.folder)
    return probed.metrics | _validated_and_tested(run, scorer, probed.model)


@measure.register
def _winner_test(run: WinnerTest, scorer: Scorer, epoch: int) -> Metrics:
    tested = scorer.on_test(scorer.sweep.probe_folder(run.source, epoch) / MODEL_FILE)
    scorer.keep_shape_scores(run, {"test": tested})
    return tested.metrics("test")


@measure.register
def _comparison(run: ComparisonRun, scorer: Scorer, epoch: int) -> Metrics:
    """Fit one more probe. A finetuned encoder also gets the linear one, to be measured as the frozen ones are."""
    path = scorer.sweep.spec.encoder or scorer.sweep.folder(run.source) / ENCODER_FILE
    earlier = workers.from_leader(lambda: read_record(scorer.folder))
    trained_on = run.source.pretrains and earlier and earlier.config["pretrain.epochs"] != scorer.config.pretrain.epochs
    out = scorer.folder / f"probe-{epoch}" if trained_on else scorer.folder
    probed = scorer.probe(scorer.encoder(path) if run.source.pretrains else None, out)
    found = {"test": scorer.on_test(probed.model)}
    if scorer.config.probe.kind == "finetune":
        linear = resolved_config(scorer.config.model_dump(), {"probe.kind": "linear"})
        again = run_probe(scorer.encoder(probed.model), linear, scorer.data, out / "linear", Reporter(), folds=1)
        found[AFTER_FINETUNING] = scorer.on_test(again.model)
    scorer.keep_shape_scores(run, found)
    return probed.metrics | found["test"].metrics("test")
