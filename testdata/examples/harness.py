"""Score candidate programs with `box batch`: harness.py CANDIDATE.py...

Each must read a number and print its square.
"""
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

CASES: dict[str, str] = {"3": "9", "-4": "16"}


def job(candidate: str, given: str) -> str:
    return json.dumps({
        "id": f"{given} {candidate}",
        "command": ["python3", "candidate.py"],
        "files": {"candidate.py": Path(candidate).read_text(encoding="utf-8")},
        "stdin": given,
        "limits": {"cpu_time": "1s", "memory": "256MB"},
    })


def main(candidates: list[str]) -> None:
    jobs = "\n".join(job(candidate, given) for candidate in candidates for given in CASES)
    batch = subprocess.run(["box", "batch", "--timeout", "1m"], input=jobs, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    passed: Counter[str] = Counter()
    for receipt in map(json.loads, batch.stdout.strip().split("\n")):
        given, candidate = receipt["job"].split(" ", 1)
        passed[candidate] += receipt["exit_code"] == 0 and receipt["output"]["stdout"].get("text", "").strip() == CASES[given]
    for candidate in candidates:
        print(f"{candidate}: {passed[candidate]} of {len(CASES)}")


if __name__ == "__main__":
    main(sys.argv[1:])
