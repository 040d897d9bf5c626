"""The `seqrank` command, but the second rank is killed in the middle of the second epoch."""

import os
import signal

from seqrank.cli.main import main
from seqrank.models.training.train_step import TrainStep

if __name__ == "__main__":
    learn = TrainStep.learn

    def learn_or_die(learner, *arguments):
        if learner.group.rank == 1 and learner.steps == 40:
            os.kill(os.getpid(), signal.SIGKILL)
        return learn(learner, *arguments)

    TrainStep.learn = learn_or_die
    main()
