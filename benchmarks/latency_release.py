"""The calls that `latency.py` times under either release, so they use only public names."""

import json
import sys
import time
from pathlib import Path

import neuralcf as ncf

ROUNDS = 3


def time_calls(model, users, histories, explained):
    """The mean seconds of CPU for each kind of call, in the quickest of a few rounds."""
    model = ncf.load(model)

    def seconds(call, subjects, **options):
        call(subjects[0], threads=1, **options)
        rounds = []
        for _ in range(ROUNDS):
            started = time.thread_time()
            for one in subjects:
                call(one, threads=1, **options)
            rounds.append((time.thread_time() - started) / len(subjects))
        return min(rounds)

    return {
        "user": seconds(model.recommend, users),
        "history": seconds(model.recommend_for, histories),
        "reasons": seconds(model.recommend, users[:explained], explain=3),
    }


if __name__ == "__main__":
    print(json.dumps(time_calls(**json.loads(Path(sys.argv[1]).read_text()))))
