// Lists and calls every tool of `box mcp`, with the official TypeScript SDK.
const assert = require("node:assert/strict");
const fs = require("node:fs");
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function connect(...flags) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command: "box", args: ["mcp", ...flags] }));
  const uncalled = new Set((await client.listTools()).tools.map((tool) => tool.name));
  const call = async (name, args = {}, options = undefined) => {
    uncalled.delete(name);
    const result = await client.callTool({ name, arguments: args }, undefined, options);
    return { text: result.content.map((part) => part.text).join(""), receipt: result.structuredContent, failed: !!result.isError };
  };
  return { client, call, uncalled };
}

async function main() {
  let { client, call, uncalled } = await connect("--allow-apply");
  const odd = `it's "$(odd)"\n-é`;
  assert.equal((await call("write_file", { path: `new/${odd}`, content: odd })).failed, false);
  assert.equal((await call("read_file", { path: `new/${odd}` })).text, odd);
  let ran = await call("run", { command: "cat; ls; echo err >&2; exit 3", stdin: "in\n", cwd: "new" });
  assert.deepEqual([ran.receipt.exit_code, ran.receipt.output.stdout.text, ran.receipt.output.stderr.text], [3, `in\n${odd}\n`, "err\n"]);
  ran = await call("run_code", { language: "python", code: "open('big', 'w').write('é' * 20000); print(6 * 7)" });
  assert.deepEqual([ran.text, ran.receipt.changes.files[0].path], ["42\n\nexited with code 0", "big"]);
  assert.match((await call("read_file", { path: "big" })).text, /^é{16384}\[more from offset 32768\]$/);

  // Output is bounded, and the command is not cut short for it.
  ran = await call("run", { command: "seq 1000000" });
  assert.match(ran.text, /^1\n2\n[^]{8000,8200}bytes left out[^]{8000,8200}1000000\n/);
  assert.deepEqual([ran.receipt.exit_code, ran.receipt.output.stdout.truncated], [0, true]);

  // A canceled call ends its command.
  await assert.rejects(call("run", { command: "sleep 77" }, { signal: AbortSignal.timeout(1000) }));
  assert.equal((await call("run", { command: "for i in {1..200}; do pgrep -f 'sleep 7[7]' || exit 0; sleep 0.1; done; exit 1" })).receipt.exit_code, 0);

  // No tool widens the policy, leaves the jail or reaches the user's own boxes.
  assert.match((await call("run", { command: "curl -s http://denied.test" })).text, /blocks network denied.test/);
  assert.match((await call("run", { command: "true", timeout: "11m" })).text, /not raised/);
  assert.equal((await call("run", { command: "sleep 60", timeout: "1s" })).receipt.limit, "timeout");
  await call("run", { command: "ln -s ~/.ssh/id_dummy /tmp/link" });
  for (const [name, args] of [
    ["read_file", { path: "/tmp/link" }], ["read_file", { path: "../home/.ssh/id_dummy" }], ["write_file", { path: "/usr/x", content: "" }],
    ["run", { command: "true", box: "mine" }], ["run", { command: "true", cwd: ".." }], ["fork", { name: "../up" }], ["run", {}],
  ]) {
    assert.equal((await call(name, args)).failed, true, JSON.stringify(args));
  }

  await call("snapshot", { tag: "one" });
  await call("fork", { name: "other" });
  await call("run", { command: "rm -r new big" });
  assert.match((await call("diff")).text, /does not differ/);
  await call("rollback", { tag: "one" });
  await call("run", { command: "rm big; echo 'audit = true' >sandbox.toml" });
  assert.match((await call("diff")).text, /^\+it's/m);
  assert.match((await call("diff", { box: "other" })).text, /b\/big/);
  assert.equal(fs.existsSync("new"), false);
  assert.match((await call("apply")).text, /left out protected paths: sandbox.toml/);
  assert.deepEqual(fs.readdirSync("."), ["new"]);
  assert.deepEqual([...uncalled], []);
  await client.close();

  ({ client, call, uncalled } = await connect());
  assert.equal(uncalled.has("apply"), false);
  await assert.rejects(call("apply"));
  await client.close();
  console.log("every tool works");
}

main().catch((error) => { console.error(error); process.exit(1); });
