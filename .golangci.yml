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
          files: ["$all", "!**/sandbox/internal/supervisor/*.go"]
          deny:
            - pkg: github.com/opencontainers/runc
              desc: only the supervisor uses libcontainer
    nolintlint:
      require-explanation: true
      require-specific: true

formatters:
  enable:
    - gofmt
