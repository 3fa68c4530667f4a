version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - funlen
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    errcheck:
      # Closing what was only read cannot lose anything.
      exclude-functions:
        - (*os.File).Close
        - (*os.Root).Close
        - golang.org/x/sys/unix.Close
        - os.RemoveAll
    depguard:
      rules:
        leaves:
          files: ["**/policy/*.go", "**/receipt/*.go"]
          deny:
            - pkg: box/
              desc: policy and receipt import nothing of ours
        libcontainer:
          files: ["$all", "!**/sandbox/internal/jail/template/*.go"]
          deny:
            - pkg: github.com/opencontainers/runc
              desc: only jail/template uses libcontainer
        wazero:
          files: ["$all", "!**/sandbox/internal/backend/wasm/engine/*.go", "!**/sandbox/internal/backend/wasm/view/*.go"]
          deny:
            - pkg: github.com/tetratelabs/wazero
              desc: only the compiler's and the runtime's processes use wazero
        wire:
          files: ["**/sandbox/internal/wire/**"]
          list-mode: lax
          allow: [box/sandbox/internal/wire]
          deny: &upwards [{pkg: box/sandbox, desc: docs/architecture.md says what each folder may import}]
        scope:
          files: ["**/sandbox/internal/scope/**"]
          list-mode: lax
          allow: [box/sandbox/internal/scope]
          deny: *upwards
        stdio:
          files: ["**/sandbox/internal/stdio/**"]
          list-mode: lax
          allow: [box/sandbox/internal/stdio]
          deny: *upwards
        net:
          files: ["**/sandbox/internal/net/**"]
          list-mode: lax
          allow: [box/sandbox/internal/net, box/sandbox/internal/jail/helper, box/sandbox/internal/wire]
          deny: *upwards
        plan:
          files: ["**/sandbox/internal/plan/**"]
          list-mode: lax
          allow: [box/sandbox/internal/plan, box/sandbox/internal/image/cache, box/sandbox/internal/jail/idmap, box/sandbox/internal/workspace/git]
          deny: *upwards
        state:
          files: ["**/sandbox/internal/state/**"]
          list-mode: lax
          allow: [box/sandbox/internal/state, box/sandbox/internal/image/cache, box/sandbox/internal/plan, box/sandbox/internal/scope, box/sandbox/internal/workspace/baseline, box/sandbox/internal/workspace/tree]
          deny: *upwards
        image:
          files: ["**/sandbox/internal/image/**"]
          list-mode: lax
          allow: [box/sandbox/internal/image, box/sandbox/internal/jail/idmap, box/sandbox/internal/plan, box/sandbox/internal/state/store, box/sandbox/internal/workspace/layers, box/sandbox/internal/workspace/tree]
          deny: *upwards
        jail:
          files: ["**/sandbox/internal/jail/**"]
          list-mode: lax
          allow: [box/sandbox/internal/jail, box/sandbox/internal/image/cache, box/sandbox/internal/plan, box/sandbox/internal/scope, box/sandbox/internal/wire, box/sandbox/internal/workspace/layers, box/sandbox/internal/workspace/tree]
          deny: *upwards
        backend:
          files: ["**/sandbox/internal/backend/**"]
          list-mode: lax
          allow: [box/sandbox/internal/backend, box/sandbox/internal/jail, box/sandbox/internal/plan, box/sandbox/internal/state/compiled, box/sandbox/internal/wire]
          deny: *upwards
        monitor:
          files: ["**/sandbox/internal/monitor/**"]
          list-mode: lax
          allow: [box/sandbox/internal/monitor, box/sandbox/internal/jail, box/sandbox/internal/plan, box/sandbox/internal/workspace/tree]
          deny: *upwards
        workspace:
          files: ["**/sandbox/internal/workspace/**"]
          list-mode: lax
          allow: [box/sandbox/internal/workspace, box/sandbox/internal/image/cache, box/sandbox/internal/jail, box/sandbox/internal/plan, box/sandbox/internal/state, box/sandbox/internal/wire]
          deny: *upwards
        verdict:
          files: ["**/sandbox/internal/verdict/**"]
          list-mode: lax
          allow: [box/sandbox/internal/jail/host, box/sandbox/internal/monitor/limits, box/sandbox/internal/plan, box/sandbox/internal/supervisor]
          deny: *upwards
        history:
          files: ["**/sandbox/internal/history/**"]
          list-mode: lax
          allow: [box/sandbox/internal/plan, box/sandbox/internal/state/store, box/sandbox/internal/workspace/apply]
          deny: *upwards
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt
