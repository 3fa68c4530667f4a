#!/bin/sh
# Fill a script's folder with stand-ins for a kernel, QEMU and virtiofsd. The one for QEMU runs LINES.
# usage: parts.sh FOLDER [LINES]
set -eu
cd "$1"
mkdir -p bin kernel/boot kernel/lib/modules/1.0
{ head -c 514 /dev/zero; printf HdrS; } >kernel/boot/vmlinuz-1.0
printf '%s.ko\n' virtio_mmio virtio_console virtiofs virtio_net >kernel/lib/modules/1.0/modules.builtin
printf '#!/usr/bin/bash\nexec sleep 100\n' >bin/virtiofsd
{ printf '#!/usr/bin/bash\nPATH=/usr/bin\n'; [ ! -e "${2-}" ] || cat "$2"; } >bin/qemu-system-x86_64
chmod 755 bin/*
