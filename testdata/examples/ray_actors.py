"""Run a job file on a Ray cluster: ray_actors.py JOBS.jsonl RESULTS.jsonl ACTORS

Each actor keeps one `box batch` open, so a job costs a fresh jail and no start of box.
"""
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import ray
from ray.util import ActorPool

Json = dict[str, Any]


# If an actor or its node dies, Ray starts another and gives it the job that was running.
@ray.remote(num_cpus=1, max_restarts=3, max_task_retries=3)
class Grader:
    def __init__(self) -> None:
        # Without setpriv, a dead actor's job would go on until its timeout.
        self.box = subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", "box", "batch", "-", "-j", "1", "--no-workspace"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8",
        )

    def run(self, job: Json) -> Json:
        assert self.box.stdin and self.box.stdout
        print(json.dumps(job), file=self.box.stdin, flush=True)
        line = self.box.stdout.readline()
        if not line:
            raise RuntimeError(f"box batch ended with code {self.box.wait()}")
        return json.loads(line)


def run_all(jobs: Iterable[str], actors: int) -> Iterator[Json]:
    pool = ActorPool([Grader.remote() for _ in range(actors)])
    for number, line in enumerate(jobs, 1):
        if not pool.has_free():
            yield pool.get_next_unordered()
        if line.strip():
            # Box would number a job by its place in one actor's stream.
            pool.submit(lambda grader, job: grader.run.remote(job), {"id": f"line-{number}", **json.loads(line)})
    while pool.has_next():
        yield pool.get_next_unordered()


def main(jobs_path: str, results_path: str, actors: str) -> None:
    ray.init(address="auto")
    with open(jobs_path, encoding="utf-8") as jobs, open(results_path, "x", encoding="utf-8") as results:
        for receipt in run_all(jobs, int(actors)):
            print(json.dumps(receipt), file=results, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
