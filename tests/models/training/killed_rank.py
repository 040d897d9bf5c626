"""The `seqrank` command, but the second rank is killed in the middle of the second epoch."""

import os
import signal

from seqrank.cli.main import main
from seqrank.models.training.train_step import TrainStep

if __name__ == "__main__":
    learn = TrainStep.learn

    def learn_or_die(train_step, *arguments):
        if train_step.group.rank == 1 and train_step.steps == 40:
            os.kill(os.getpid(), signal.SIGKILL)
        return learn(train_step, *arguments)

    TrainStep.learn = learn_or_die
    main()
