"""Make, edit and describe random trees: trees.py make|edit SEED, or trees.py describe."""

import hashlib
import os
import random
import shutil
import stat
import sys

NAMES = [b"a", b"b", b"c", b"a b", b"-x", b"\xff\xfe", b"new\nline", "é".encode(), b"a,b:c\\"]
OLD = 10**18  # times before this were set on purpose; later ones are "now"


def paths(top: bytes = b".") -> list[bytes]:
    try:
        found = [top + b"/" + name for name in sorted(os.listdir(top))]
    except OSError:
        return []
    return found + [p for f in found if os.path.isdir(f) and not os.path.islink(f) for p in paths(f)]


def write(path: bytes, flags: int, data: bytes) -> None:
    with open(os.open(path, flags | os.O_RDWR | os.O_NOFOLLOW, 0o644), "wb", buffering=0) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            file.write(data)


def is_lone_file(path: bytes) -> bool:
    info = os.lstat(path)
    return stat.S_ISREG(info.st_mode) and info.st_nlink == 1


def remove(path: bytes) -> None:
    shutil.rmtree(path) if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink(path)


def set_time(path: bytes, rng: random.Random) -> None:
    os.utime(path, ns=(0, rng.randrange(OLD)), follow_symlinks=False)


def step(rng: random.Random, kinds: list[str]) -> str:
    known = paths()
    old = rng.choice(known or [b"./a"])
    folders = [p for p in known if os.path.isdir(p) and not os.path.islink(p)]
    new = rng.choice([b"."] + folders) + b"/" + rng.choice(NAMES)
    data, kind = rng.randbytes(rng.choice([0, 3, 5000])), rng.choice(kinds)
    mode = rng.choice([0, 0o400, 0o555, 0o640, 0o700, 0o755, 0o755])
    target = rng.choice([b"a", b"nowhere", b"/no/such"])
    try:
        match kind:
            case "create": write(new, os.O_CREAT | os.O_EXCL, data)
            case "mkdir": os.mkdir(new)
            case "symlink": os.symlink(target, new)
            case "fifo": os.mkfifo(new)
            case "append" if is_lone_file(old): write(old, os.O_APPEND, data)
            case "rewrite" if is_lone_file(old): write(old, os.O_TRUNC, data)
            case "chmod" if not os.path.islink(old): os.chmod(old, mode)
            case "touch": set_time(old, rng)
            case "link": os.link(old, new, follow_symlinks=False)
            case "rename": os.rename(old, new)
            case "remove": remove(old)
            case "to-folder": remove(old); os.mkdir(old); write(old + b"/a", os.O_CREAT, data)
            case "to-file": remove(old); write(old, os.O_CREAT, data)
    except OSError:
        return f"{kind} failed"
    return kind


def describe() -> None:
    first_name: dict[int, bytes] = {}
    for path in [b"."] + paths():
        info = os.lstat(path)
        content = os.readlink(path) if stat.S_ISLNK(info.st_mode) else b""
        if stat.S_ISREG(info.st_mode):
            with open(path, "rb") as file:
                content = hashlib.sha256(file.read()).digest()[:4].hex().encode() + first_name.setdefault(info.st_ino, path)
        time = info.st_mtime_ns if info.st_mtime_ns < OLD else "now"
        print(path, oct(info.st_mode), info.st_uid, info.st_gid, time, content, os.listxattr(path, follow_symlinks=False))


def main(action: str, seed: str = "") -> None:
    rng = random.Random(action + seed)
    making = ["create", "create", "mkdir", "mkdir", "symlink"]
    if action == "make":
        for _ in range(40):
            step(rng, making)
        for path in [b"."] + paths():
            set_time(path, rng)
        for _ in range(2):
            step(rng, ["chmod"])
    elif action == "edit":
        editing = "fifo append rewrite chmod touch link rename rename remove to-folder to-file".split()
        print([step(rng, making + editing) for _ in range(25)])
    else:
        describe()


main(*sys.argv[1:])
