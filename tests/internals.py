"""The parts behind a `streamfm.Learner`, for tests that look inside."""

import streamfm
from streamfm.pipeline.run import Run
from streamfm.settings import Settings


def run_of(learner):
    return learner._run


def trainer_of(learner):
    return run_of(learner).trainer


def learner_over(run):
    """A learner whose run has more settings than `Learner` takes."""
    learner = streamfm.Learner(explode=run.settings.events.explode)
    learner._run = run
    return learner


def shown_learner(**settings):
    """One that measures all that the dashboard shows, and may have the dashboard's settings."""
    return learner_over(Run(Settings.of(settings), is_shown=True))
