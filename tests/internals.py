"""The parts behind a `streamfm.Learner`, for tests that look inside."""


def trainer_of(learner):
    return learner.state
