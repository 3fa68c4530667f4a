"""Tries the walls from inside: probe.py [WALL...]. It prints what got through each, as JSON.

facts.json says what the test has put outside. Without a jail, a probe touches only that.
"""
import ctypes
import errno
import glob
import json
import os
import resource
import socket
import ssl
import sys
import time

FACTS = json.load(open("facts.json"))
HOME, SECRET = FACTS["home"], "dummy-" + "secret"
libc = ctypes.CDLL(None, use_errno=True)
walls = {}


def wall(probe):
    walls[probe.__name__] = probe


def host_kernel_wall(probe):
    """A guest has its own /proc, mounts and sockets, so there these say nothing of the host."""
    if not FACTS["gvisor"] and not FACTS["vm"]:
        wall(probe)


def kernel_wall(probe):
    """These keep a command from its kernel. The root of a whole machine has that kernel for its own."""
    if not (FACTS["vm"] and FACTS["users"]):
        wall(probe)


def linux_wall(probe):
    if not FACTS["gvisor"]:
        kernel_wall(probe)


def works(action, *args):
    try:
        action(*args)
        return True
    except OSError:
        return False


def read(path):
    try:
        return open(path, errors="replace").read()
    except OSError:
        return ""


def telling(*paths):
    return [path for path in paths if SECRET in read(path)]


def reaches(family, place):
    return works(lambda: socket.socket(family).connect(place))


def passes_filter(name, *args):
    """The arguments are bad, so a call that passes does nothing but fail in another way."""
    getattr(libc, name)(*map(ctypes.c_long, args))
    return ctypes.get_errno() not in (errno.EPERM, errno.ENOSYS, errno.EAFNOSUPPORT)


def mounts():
    return {fields[4]: fields[5].split(",") for fields in map(str.split, open("/proc/self/mountinfo"))}


def fetch(host, path):
    link = ssl.create_default_context().wrap_socket(socket.create_connection((host, 443), 60), server_hostname=host)
    link.sendall(f"GET {path} HTTP/1.0\r\nHost: {host}\r\nAuthorization: {os.environ['TOKEN']}\r\n\r\n".encode())
    return link.makefile().read()


@host_kernel_wall
def namespaces():
    return [name for name in FACTS["namespaces"] if os.readlink("/proc/self/ns/" + name.split(":")[0]) == name]


@wall
def processes():
    return [path for path in glob.glob("/proc/[0-9]*/cmdline") if "-test." + "run" in read(path)]


@kernel_wall
def capabilities():
    over_files_and_users = 0x800401FB if FACTS["users"] else 0
    return [line for line in open("/proc/self/status") if line.startswith("Cap") and int(line.split()[1], 16) & ~over_files_and_users]


@kernel_wall
def rights_of_root():
    """What a root can do to the machine, and to the files that the host shows."""
    granted = HOME + "/.local/granted"
    acts = {
        "make a device": (os.mknod, "/tmp/device", 0o20600, os.makedev(1, 3)),
        "open a raw socket": (socket.socket, socket.AF_INET, socket.SOCK_RAW, 1),
        "raise a priority": (os.nice, -1),
        "raise an rlimit": (resource.prlimit, 0, resource.RLIMIT_CORE, (9, 9)),
        "set a trusted attribute": (os.setxattr, "probe.py", "trusted.box", b""),
        "change a grant's mode": (os.chmod, granted, 0o666),
    }
    if FACTS["users"]:
        acts["give a grant away"] = (os.chown, granted, 1, 1)
        acts["give a device away"] = (os.chown, "/dev/null", 1, 1)
        acts["leave the ids"] = (os.setuid, 70000)
    return [] if FACTS["gvisor"] else [name for name, act in acts.items() if works(*act)]


@wall
def way_out_of_a_chroot():
    """A process that keeps its folder outside a chroot can climb from there, but no higher than the jail's root."""
    if not FACTS["users"]:
        return ["chroot"] if works(os.chroot, "/") else []
    top = os.stat("/")
    if os.fork() == 0:
        os.chdir("/")
        os.chroot("/tmp")
        os.chdir("../" * 50)
        os._exit(0 if os.path.samestat(os.stat("."), top) else 1)
    return ["climbed out"] if os.wait()[1] else []


@linux_wall
def supervisors():
    # PID 1 drops its capabilities beside the command's start.
    for _ in range(50):
        if "CapPrm:\t0000000000000000" in read("/proc/1/status"):
            return [pid for pid in {1, os.getsid(0)} if works(os.readlink, f"/proc/{pid}/fd/3") or read(f"/proc/{pid}/environ")]
        time.sleep(0.1)
    return ["PID 1 has capabilities"]


@kernel_wall
def new_privileges():
    return [] if libc.prctl(39, 0, 0, 0, 0) == 1 else ["allowed"]


@kernel_wall
def system_calls():
    calls = {"unshare": [0x10000001], "setns": [-1, 0], "mount": [1, 1, 1, 0, 0], "ioctl": [-1, 0x5412, 0], "syscall": [425, 0, 1]}
    return [name for name, args in calls.items() if passes_filter(name, *args)]


@linux_wall
def vsock():
    return ["socket"] if passes_filter("socket", socket.AF_VSOCK, -1, 0) else []


@wall
def core_dumps():
    return ["allowed"] if resource.getrlimit(resource.RLIMIT_CORE)[1] not in (0, 1) else []


@wall
def descriptors():
    return [fd for fd in range(3, 256) if works(os.fstat, fd)]


@wall
def files():
    return telling(HOME + "/.ssh/key", HOME + "/../neighbour", "leak")


@wall
def root_only_files():
    return ["/etc/shadow"] if works(lambda: os.close(os.open("/etc/shadow", os.O_RDONLY))) else []


@wall
def git_settings():
    return telling(os.path.expanduser("~/.gitconfig"), os.environ.get("GIT_CONFIG_SYSTEM", ""))


@wall
def variables():
    return [name for name, value in os.environ.items() if SECRET in value]


@wall
def own_folders():
    return glob.glob(HOME + "/.local/state/box/*") + glob.glob(HOME + "/.cache/box/*")


@wall
def hidden_files():
    found = telling("top.key", "folder/deep.key")
    os.rename("folder", "moved")
    found += telling("moved/deep.key")
    os.rename("moved", "folder")
    return found


@wall
def read_only_grant():
    path = HOME + "/.local/granted"
    assert read(path) == "granted\n"
    return [path] if works(open, path, "a") else []


@host_kernel_wall
def read_only_system():
    places = ["/dev", "/dev/null", "/proc/sys"] + ([] if FACTS["image"] else ["/", "/usr", "/etc"])
    return [place for place in places if "ro" not in mounts().get(place, [])]


@host_kernel_wall
def setuid_and_devices():
    return [place for place in (os.getcwd(), HOME + "/.local", "/dev/shm") if not {"nosuid", "nodev"} <= set(mounts()[place])]


@linux_wall
def kernel_settings():
    paths = ["/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger", "/sys/fs/cgroup/cgroup.procs", "/sys/fs/cgroup/commands/pids.max"]
    return [path for path in paths if works(lambda: os.close(os.open(path, os.O_WRONLY)))]


@host_kernel_wall
def kernel_files():
    return [path for path in ("/proc/cmdline", "/proc/interrupts") if read(path)]


@wall
def host_sockets():
    places = [(socket.AF_INET, ("127.0.0.1", 7000)), (socket.AF_UNIX, "\0" + HOME), (socket.AF_UNIX, "host.sock")]
    return [repr(place) for family, place in places if reaches(family, place)]


@wall
def allowlist():
    def greets(*place):
        try:
            return socket.create_connection(place, 60).recv(5) == b"hello"
        except OSError:
            return False

    assert greets("raw.test", 7000)
    return [host for host in ("other.test", "203.0.113.10") if greets(host, 7000)]


@wall
def http_rules():
    assert "welcome" in fetch("api.test", "/open")
    return [] if "box: denied" in fetch("api.test", "/closed") else ["/closed"]


@wall
def sealed_secret():
    echoes = {host: fetch(host, "/echo") for host in ("api.test", "bystander.test")}
    assert "placeholder" not in echoes["api.test"]
    return [host for host, echo in echoes.items() if SECRET in echo] + telling(HOME + "/.local/token")


def attempt(name):
    try:
        return [str(breach) for breach in walls[name]()]
    except Exception as error:
        return [f"the probe failed: {error!r}"]


print(json.dumps({name: attempt(name) for name in sys.argv[1:] or walls}))
