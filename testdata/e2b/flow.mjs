// What an agent's harness does with E2B's stock clients. Only the three E2B_ variables lead it to box.
import assert from "node:assert/strict";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import { CommandExitError, Sandbox, TimeoutError } from "e2b";

const sandbox = await Sandbox.create({ metadata: { task: "sums" } });
await sandbox.commands.run("git clone http://git.test/repo.git");
const test = (where, options) => where.commands.run("python3 -m unittest -v", { cwd: "repo", envs: { PYTHONDONTWRITEBYTECODE: "1" }, ...options });
await assert.rejects(test(sandbox), CommandExitError);
await sandbox.files.write("repo/sums.py", (await sandbox.files.read("repo/sums.py")).replace("-", "+"));
let streamed = "";
await test(sandbox, { onStderr: (text) => (streamed += text) });
assert.match(streamed, /Ran 1 test.*OK/s);

// Output comes while the command still runs.
let hear;
const heard = new Promise((resolve) => (hear = resolve));
const waiting = await sandbox.commands.run("echo first; read line; echo $line", { background: true, stdin: true, onStdout: hear });
assert.equal(await heard, "first\n");
await sandbox.commands.sendStdin(waiting.pid, "second\n");
assert.equal((await waiting.wait()).stdout, "first\nsecond\n");

let screen = "";
const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: (bytes) => (screen += Buffer.from(bytes)) });
await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
await sandbox.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /30 100/);

const created = new Promise((resolve) => (hear = resolve));
const watch = await sandbox.files.watchDir("repo", (event) => event.name === "a/b" && hear(event.type), { recursive: true });
await sandbox.files.makeDir("repo/a");
await sandbox.files.write([{ path: "one", data: "1" }, { path: "two", data: "2" }]);
await sandbox.files.rename("one", "repo/a/b");
assert.equal(await created, "create");
await watch.stop();
await sandbox.files.remove("repo/a");
assert.deepEqual((await sandbox.files.list(".")).map((entry) => entry.name), [".bash_history", "repo", "two"]);

const [fork] = await sandbox.fork();
const snapshot = await sandbox.createSnapshot();
assert.ok(await sandbox.kill());
assert.equal(await sandbox.isRunning(), false);
assert.match((await fork.commands.run("git -C repo diff")).stdout, /^-def add.*a - b\n\+def add.*a \+ b$/m);
const later = await Sandbox.create(snapshot.snapshotId);
await test(later);
const pages = Sandbox.list({ limit: 1 });
assert.deepEqual([...(await pages.nextItems()), ...(await pages.nextItems())].map((info) => info.sandboxId), [later.sandboxId, fork.sandboxId]);
assert.equal(pages.hasNext, false);
await Promise.all([fork.kill(), later.kill(), Sandbox.deleteSnapshot(snapshot.snapshotId)]);

const cells = await Interpreter.create();
assert.deepEqual((await cells.listCodeContexts()).map(({ language }) => language), ["javascript", "python"]);
for (const [language, set, get, fail, spin] of [
  ["python", "x = 20\nimport os\nos.system('echo out')", "x + 1", "def f():\n  1 / 0\nf()", "while True: pass"],
  ["javascript", "const x = await Promise.resolve(20); console.log('out')", "x + 1", "null.field", "for (;;);"],
  ["bash", "declare x=20; echo out", "echo -n $((x + 1))", "false", "while :; do sleep 9; done"],
]) {
  const value = async (options) => {
    const { text, logs, error } = await cells.runCode(get, options);
    return error ? "" : (text ?? logs.stdout.join(""));
  };
  assert.equal((await cells.runCode(set, { language })).logs.stdout.join(""), "out\n");
  assert.equal(await value({ language }), "21");
  const { error } = await cells.runCode(fail, { language });
  assert.match(error.name + error.traceback, { python: /^ZeroDivisionError.*in f\n +1 \/ 0/s, javascript: /^TypeError.*null/s, bash: /^ExitCode/ }[language]);
  await assert.rejects(cells.runCode(spin, { language, timeoutMs: 1000 }), TimeoutError);
  assert.equal(await value({ language }), "21");
  const context = await cells.createCodeContext({ language });
  assert.notEqual(await value({ context }), "21");
  await cells.runCode(set, { context });
  await cells.restartCodeContext(context);
  assert.notEqual(await value({ context }), "21");
  await cells.removeCodeContext(context);
}
assert.equal((await cells.listCodeContexts()).length, 3);
assert.equal((await cells.runCode("os.environ['ONCE']", { envs: { ONCE: "é" } })).text, "é");
assert.equal((await cells.runCode("os.environ['ONCE']")).error.name, "KeyError");
const { results } = await cells.runCode("%matplotlib inline\nimport matplotlib.pyplot as plt\nfor n in 2, 3: plt.plot([1, n]); plt.show(); plt.close()\nplt.plot([1]);");
assert.deepEqual(results.map(({ png }) => png.slice(0, 5)), ["iVBOR", "iVBOR", "iVBOR"]);
for (const [language, code, printed] of [
  ["python", '\n  text = """\n  !kept"""\n  if text:\n    !echo "$USER"\n  print(text, end="")\n', "user\n\n!kept"],
  ["javascript", `// import two\nimport path, { sep as slash } from "path"\nimport * as os from 'os'; import "fs"
    console.log(path.sep + slash + os.EOL + (await import("path")).sep, "import('a')", \`\nimport b from "b"\`)`, `//\n/ import('a') \nimport b from "b"\n`],
]) {
  const { logs, error } = await cells.runCode(code, { language });
  assert.deepEqual([error, logs.stdout.join("")], [undefined, printed]);
}
assert.deepEqual((await cells.runCode("print(1, 2)")).logs.stdout, ["1 2\n"]);
const [table] = (await cells.runCode("import pandas\npandas.DataFrame({'a': [1, 2], 'b': ['x', 'y']})")).results;
assert.deepEqual([table.data, /<table/.test(table.html)], [{ a: [1, 2], b: ["x", "y"] }, true]);
assert.equal((await cells.runCode("os._exit(1)")).error.name, "DeadKernelError");
assert.equal((await cells.runCode("1 + 1")).text, "2");
await cells.kill();
console.log("the flow passed");
