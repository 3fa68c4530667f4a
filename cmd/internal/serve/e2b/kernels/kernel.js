// Runs cells in one global scope, as a browser's console does. kernel.go describes what it reads and writes.
{
  const { Session } = require("node:inspector"), { inspect } = require("node:util"), vm = require("node:vm");
  const mark = process.argv.pop(), session = new Session();
  const write = (stream, text) => new Promise((resolve) => stream.write(mark + text + "\n", resolve));
  const emit = (record) => write(process.stdout, JSON.stringify(record));
  const report = (error) => emit({ type: "error", name: String(error?.name ?? "Error"), value: String(error?.message ?? error), traceback: String(error?.stack ?? "") });
  const slot = Symbol.for("box.value");
  let interrupt = () => {};
  session.connect();
  process.on("SIGINT", () => interrupt(new Error("the cell was interrupted")));
  process.on("uncaughtException", (error) => console.error(error));

  // The inspector describes a value, and this fetches the value itself.
  const fetchValue = ({ objectId, value, unserializableValue }) => {
    session.post("Runtime.callFunctionOn", {
      objectId: globalId, arguments: [{ objectId, value, unserializableValue }], functionDeclaration: "function (value) { this[Symbol.for('box.value')] = value }",
    });
    return globalThis[slot];
  };
  let globalId;
  session.post("Runtime.evaluate", { expression: "globalThis" }, (_, { result }) => (globalId = result.objectId));

  // The inspector cannot import, so each import becomes a call. Text in a string or a comment stays: spoiling that breaks nothing.
  const imports = /(?<![.\w$])import(?:(?=\s*\()|\s*(?:((?:(?!\bimport\b)[\w$\s,*{}])+?)\s*from\s*)?(["'][^"'\n]+["']))/g;
  const asCall = (_, names = "", source) => {
    if (!source) return "$boxImport";
    const call = `await $boxImport(${source})`, [, first, whole, named] = names.match(/^([\w$]+)?[\s,]*(?:\*\s*as\s+([\w$]+))?(\{.*\})?/s);
    const patterns = [first && `{ default: ${first} }`, whole, named?.replace(/\sas\s/g, ": ")].filter(Boolean);
    return `const ${(patterns.length ? patterns : ["{}"]).map((pattern) => `${pattern} = ${call}`).join(", ")}`;
  };
  const isText = (code, at) => {
    try {
      return new vm.Script(`async () => {${code.replace(imports, (...match) => (match[3] === at ? "@" + match[0] : asCall(...match)))}\n}`);
    } catch {
      return false;
    }
  };
  globalThis.$boxImport = (name) => import(name);

  // replMode allows await and a second const at the top. Only vm can stop a loop that never yields.
  const evaluate = (code) => new Promise((resolve, reject) => {
    interrupt = reject;
    const expression = code.replace(imports, (...match) => (isText(code, match[3]) ? match[0] : asCall(...match)));
    const post = () => session.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "cell" }, (error, answer) => {
      if (error || answer.exceptionDetails) reject(error ?? fetchValue(answer.exceptionDetails.exception));
      else resolve([fetchValue(answer.result)]);
    });
    vm.runInNewContext("post()", { post }, { breakOnSigint: true });
  });

  const run = async (variables, code) => {
    const before = variables.map(([name]) => [name, process.env[name]]);
    const set = ([name, value]) => (value === undefined ? delete process.env[name] : (process.env[name] = value));
    variables.forEach(set);
    try {
      const [value] = await evaluate(code);
      if (value !== undefined) await emit({ type: "result", text: typeof value === "string" ? value : inspect(value), is_main_result: true });
    } catch (error) {
      await report(error);
    }
    before.forEach(set);
    session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
    await Promise.all([write(process.stdout, ""), write(process.stderr, "")]);
  };

  (async () => {
    let rest = "", variables = [], isCode = false;
    for await (const chunk of process.stdin.setEncoding("utf8")) {
      const fields = (rest + chunk).split("\0");
      rest = fields.pop();
      for (const field of fields) {
        if (isCode) await run(variables.splice(0), field);
        else if (field) variables.push(field.split(/=(.*)/s));
        isCode = !isCode && !field;
      }
    }
  })();
}
