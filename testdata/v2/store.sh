#!/bin/sh
# Write stored.tar.gz to stdout. Run it under ../v1/at-mnt, with an empty $WORK/project.
set -eu
exec 3>&1 >&2
mkdir -p ../home/bin ../home/.config/box ../home/.cargo/registry folder
export PATH="$HOME/bin:$PATH"
# These stand in for a toolchain with a cache, and for an agent's client that runs its last argument.
echo '#!/bin/sh' >~/bin/cargo
printf '#!/bin/sh\nexec sh -c "$3"\n' >~/bin/claude
chmod +x ~/bin/*
printf '[user]\nname = Test\nemail = test@box.test\n' >~/.gitconfig
printf '[limits]\npids = 500\n' >~/.config/box/sandbox.toml

echo old | tee undone deleted in-box folder/a
seq 9 | tee merged merged-in-box
printf '[env]\npass = ["GREETING"]\n' >sandbox.toml
git init -q --template= --initial-branch main
git add .
git commit -qm first
box trust

box run -q --changes apply -- sh -c 'echo applied >undone; echo kept >~/.cargo/registry/kept'
box run -q --timeout 1m -- sh -c 'sed -i s/1/held/ merged; rm deleted; printf "\0" >"$(printf "caf\351")"' "$(printf '\351')"
box run -q -- sh -c 'echo committed >committed; git add committed; git commit -qm second'
for word in one two; do
	CLAUDE_CODE_SESSION_ID=conversation box hook shell -- "echo $word >>of-session"
done

ssh-keygen -q -t ed25519 -N '' -C '' -f ../key
echo "test@box.test $(cat ../key.pub)" >../signers
box run -q --sign ../key --receipt ../signed.json --changes apply -- sh -c 'echo signed >signed'
rm ../key

box create work
box run -q --in work -- sh -c 'echo first | tee in-box ~/note; sed -i s/1/boxed/ merged-in-box'
box snapshot work first
box apply work in-box
box update work --env UPDATED=yes
box run -q --in work -- sh -c 'echo second >in-box; rm -r folder'
box fork work copy
box create empty --no-workspace
box run -q --in empty -- sh -c 'echo own >own'
mkdir -p ../root/app ../root/etc
echo "the image's" >../root/app/given
box create imaged --image ../root --image-workspace /app
box cp deleted imaged:copied
for name in empty imaged; do box fork $name $name-fork; done
ANTHROPIC_API_KEY=dummy box agent claude --name coder -- 'echo history >~/.claude/history; echo coded >coded'
box gc
while find ../home/.local/state/box/layers -name 'unsynced.*' | grep -q .; do sleep 0.1; done

# The host goes on meanwhile.
sed -i s/9/host/ merged merged-in-box

echo '{"id": "done", "command": ["sh", "-c", "echo fetched >out"], "fetch": ["out"]}' | box batch - --out ../results.jsonl
unshare --map-root-user tar -C .. -czf - --xattrs --exclude=socket --exclude=warm home project results.jsonl signers signed.json signed.json.sig >&3
