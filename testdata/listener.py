"""Run a command under a seccomp filter that has the one listener."""
import ctypes, platform, struct, subprocess, sys
libc = ctypes.CDLL(None)
allow_all = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
number = {"x86_64": 317, "aarch64": 277}[platform.machine()]
assert libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow_all))) > 0
sys.exit(subprocess.call(sys.argv[1:]))
