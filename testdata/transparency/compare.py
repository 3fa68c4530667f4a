"""Run real projects' test suites bare and boxed, and compare them test by test.

usage: compare.py BOX FOLDER [PROJECT...]

It takes root, to fetch the projects into FOLDER and to make network namespaces. The suites run as an ordinary
user. It fails at a difference that projects.toml does not explain, and at a suite that passes no test.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

Project = dict[str, Any]
USER = 54321
FORMATS = {
    "go": r"^\s*--- (?P<verdict>PASS|FAIL|SKIP): (?P<name>\S+)",
    "pytest": r"^(?P<name>\S+::.*?) (?P<verdict>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS)\b",
    "tap": r"^(?P<verdict>ok|not ok) \d+(?: -)? ?(?P<name>.*?)(?P<skip> # (?i:skip).*)?$",
    "unittest": r"^\w+ \((?P<name>[\w.]+)\)(?:\n.*?)? \.\.\. (?P<verdict>ok|FAIL|ERROR|skipped|expected failure)",
    "gtest": r"^\[ +(?P<verdict>OK|FAILED|SKIPPED) +\] (?P<name>\S+) \(\d+ ms\)",
    "cargo": r"^test (?P<name>\S+) \.\.\. (?P<verdict>ok|FAILED|ignored)",
}
PASSES = {"PASS", "PASSED", "ok", "OK"}
# Debian's crates stand in for the registry's, as in its own builds.
CARGO_CONFIG = '[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "/usr/share/cargo/registry"\n'


def shell(line: str, folder: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(["sh", "-ec", line], cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{line}\n{done.stdout}{done.stderr}")
    return done.stdout


def fetch(top: Path, name: str, project: Project) -> None:
    final, part = top / "sources" / name, top / "part"
    if final.exists():
        return
    shutil.rmtree(part, ignore_errors=True)
    part.mkdir()
    env = os.environ | {"GOMODCACHE": f"{top}/home/go/pkg/mod", "GOCACHE": f"{top}/home/.cache/go-build", "GOFLAGS": "-modcacherw", "PATH": search_path(top)}
    match project["source"].split(":"):
        case "go", module:
            shutil.copytree(json.loads(shell(f"go mod download -json {module}", part, env))["Dir"], part / "source")
            shell("chmod -R u+w source", part)
        case "npm", package:
            shell(f"tar -xf $(npm pack --silent {package}); mv package source", part, env)
        case "debian", package:
            package, version = package.split("=")
            if not shell(f"mkdir source; dpkg-query -W -f '${{Version}}' {package}", part).startswith(version + "-"):
                sys.exit(f"{package} is not {version}, as it is in Debian 12")
    # A build may keep its own path, so it is made where the suite will run.
    work = top / "home" / "work"
    shutil.rmtree(work, ignore_errors=True)
    (part / "source").rename(work)
    if project["language"] == "Rust":
        (work / ".cargo").mkdir(exist_ok=True)
        (work / ".cargo/config.toml").write_text(CARGO_CONFIG)
    shell(project.get("prepare", "true"), work, env)
    work.rename(final)


def search_path(top: Path) -> str:
    return f"{top}/bin:/usr/bin:/bin:/usr/sbin:/sbin:{Path(shutil.which('go') or '/').resolve().parent}"


def verdicts(top: Path, name: str, project: Project, prefix: list[str]) -> dict[str, str]:
    """Runs a suite in a fresh copy of its project, in a network namespace that has only loopback."""
    home = top / "home"
    shell(f"rm -rf work .local/state/box; cp -a ../sources/{name} work; chown -R {USER}:{USER} .", home)
    # The user and its group need names, which the jail gives them too.
    (top / "passwd").write_text(Path("/etc/passwd").read_text() + f"tester:x:{USER}:{USER}::{home}:/bin/sh\n")
    (top / "group").write_text(Path("/etc/group").read_text() + f"tester:x:{USER}:\n")
    enter = f'ip link set lo up; mount --bind {top}/passwd /etc/passwd; mount --bind {top}/group /etc/group; exec setpriv --reuid {USER} --regid {USER} --clear-groups "$@"'
    log = top / "logs" / f"{name}.{'boxed' if prefix else 'bare'}"
    with log.open("w") as output:
        subprocess.run(
            ["unshare", "--net", "--mount", "sh", "-ec", enter, "-", "timeout", "600", *prefix, "sh", "-c", project["test"]],
            cwd=home / "work", env={"HOME": str(home), "USER": "tester", "LANG": "C.UTF-8", "PATH": search_path(top)},
            stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT)
    found, seen = {}, Counter[str]()
    for match in re.finditer(FORMATS[project["format"]], log.read_text(errors="replace"), re.MULTILINE):
        # Some suites put a temporary path or a process's id in a test's name.
        test = re.sub(r"/tmp/\S+|\b\d{3,}\b|0x[0-9a-f]+", "…", match["name"])
        seen[test] += 1
        found[f"{test} ({seen[test]})" if seen[test] > 1 else test] = "skipped" if match.groupdict().get("skip") else match["verdict"]
    return found


def compare(top: Path, name: str, project: Project) -> Counter[str]:
    def run() -> tuple[dict[str, str], dict[str, str]]:
        return verdicts(top, name, project, []), verdicts(top, name, project, ["box", "run", "-q", "--changes", "discard", "--"])

    def wall(test: str) -> str | None:
        return next((wall for pattern, wall in project.get("differs", {}).items() if re.search(pattern, test)), None)

    bare, boxed = run()
    different, unsteady = {test for test in bare | boxed if bare.get(test) != boxed.get(test)}, set[str]()
    # A test that goes by the clock can differ by chance, so the same difference must show twice.
    if not all(map(wall, different)):
        bare_again, boxed_again = run()
        unsteady = {test for test in different if not wall(test) and (bare.get(test), boxed.get(test)) != (bare_again.get(test), boxed_again.get(test))}
    counts = Counter(tests=len(bare), unsteady=len(unsteady), broken=int(not PASSES & set(bare.values())))
    print(f"{name}: {len(bare)} tests, {sum(verdict in PASSES for verdict in bare.values())} pass bare", flush=True)
    for test in sorted(different):
        kind = "unsteady" if test in unsteady else "explained" if wall(test) else "unexplained"
        counts[kind] += kind != "unsteady"
        print(f"  {test}: {bare.get(test, 'absent')} bare, {boxed.get(test, 'absent')} boxed; {wall(test) or kind}", flush=True)
    return counts


def main() -> None:
    box, folder, *chosen = sys.argv[1:]
    top = Path(folder).resolve()
    projects = tomllib.loads((Path(__file__).parent / "projects.toml").read_text())
    for part in "bin", "home", "logs", "sources":
        (top / part).mkdir(parents=True, exist_ok=True)
    shutil.copy(box, top / "bin/box")
    total = Counter[str]()
    for name in chosen or projects:
        fetch(top, name, projects[name])
        total += compare(top, name, projects[name])
    print(f"{total['tests']} tests: {total['explained']} differ by a wall, {total['unexplained']} for no known reason, {total['unsteady']} only once; the output is in {top}/logs")
    sys.exit(bool(total["unexplained"] or total["broken"]))


if __name__ == "__main__":
    main()
