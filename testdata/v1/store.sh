#!/bin/sh
# Write stored.tar.gz to stdout. Run it under at-mnt, with an empty $WORK/project.
set -eu
exec 3>&1 >&2
mkdir ../home folder
echo old | tee edited deleted undone in-box folder/a
printf '[env]\npass = ["GREETING"]\n' >sandbox.toml
box trust

box run -q --changes apply -- sh -c 'echo applied >undone; echo applied >new'
box run -q --timeout 1m -- sh -c 'echo held >edited; rm deleted; ln -s edited link; echo held >.envrc; printf "\0" >"$(printf "caf\351")"; chmod 755 edited'
box run -q -p /dev/null -- echo plain

box create work --memory 1GB
box run -q --in work -- sh -c 'echo first | tee in-box ~/note /tmp/note; rm -r folder; mkdir folder; echo first >folder/b'
box snapshot work first
box run -q --in work -- sh -c 'echo second >in-box; rm ~/note'
box snapshot work second
box run -q --in work -- sh -c 'echo live >live'
# A fork stops a box that has no processes.
box fork work copy
while find ../home/.local/state/box/layers -name 'unsynced.*' | grep -q .; do sleep 0.1; done

echo '{"id": "done", "command": ["true"]}' | box batch - --out ../results.jsonl
unshare --map-root-user tar -C .. -czf - --xattrs --exclude=socket home project results.jsonl >&3
