version: "2"

linters:
  default: standard
  enable:
    - bidichk
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - makezero
    - nilnesserr
    - nolintlint
    - reassign
    - unconvert
    - wastedassign
  settings:
    # Imports run one way, down the list in docs/architecture.md.
    depguard:
      rules:
        only-fs-knows-fuse:
          files: ["!**/fs/*.go", "!**/fs/device/*.go", "!**/scripts/**"]
          deny: [{pkg: github.com/hanwen/go-fuse, desc: "the kernel's protocol belongs in fs and fs/device"}]
        only-cli-knows-flags:
          files: ["!**/internal/cli/*.go", "!**/packaging/**", "!$test"]
          deny: [{pkg: github.com/urfave/cli, desc: "flags belong in internal/cli"}]
        cli:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/internal/cli$, desc: "only the layers above may import it"}]
        daemon:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/internal/daemon$, desc: "only the layers above may import it"}]
        fs:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/fs$, desc: "only the layers above may import it"}]
        keeper-and-device:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/internal/daemon/keeper/*.go", "!$test"]
          deny:
            - {pkg: topicfs/internal/daemon/keeper$, desc: "only the layers above may import it"}
            - {pkg: topicfs/fs/device$, desc: "only the layers above may import it"}
        tree:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/internal/daemon/keeper/*.go", "!**/fs/tree/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/fs/tree$, desc: "only the layers above may import it"}]
        cluster:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/internal/kafka/cluster/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/internal/kafka/cluster$, desc: "only the layers above may import it"}]
        broker:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/internal/kafka/broker/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/internal/kafka/broker$, desc: "only the layers above may import it"}]
        backend:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/fs/tree/*.go", "!**/internal/kafka/cluster/*.go", "!**/internal/kafka/broker/*.go", "!**/internal/backend/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/internal/backend$, desc: "only the layers above may import it"}]
        cleaner:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/fs/tree/*.go", "!**/internal/kafka/cluster/*.go", "!**/internal/kafka/broker/*.go", "!**/internal/backend/*.go", "!**/cleaner/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/cleaner$, desc: "only the layers above may import it"}]
        engine:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/fs/tree/*.go", "!**/internal/kafka/cluster/*.go", "!**/internal/kafka/broker/*.go", "!**/internal/backend/*.go", "!**/cleaner/*.go", "!**/engine/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/engine$, desc: "only the layers above may import it"}]
        index:
          files: ["!**/main.go", "!**/internal/cli/*.go", "!**/internal/daemon/*.go", "!**/fs/*.go", "!**/fs/tree/*.go", "!**/internal/kafka/cluster/*.go", "!**/internal/kafka/broker/*.go", "!**/internal/backend/*.go", "!**/cleaner/*.go", "!**/engine/*.go", "!**/index/*.go", "!**/tests/**", "!**/packaging/**", "!$test"]
          deny: [{pkg: topicfs/index$, desc: "only the layers above may import it"}]
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    errorlint:
      errorf: false # %v is how a cause's errno is kept out of an error
    nolintlint:
      require-explanation: true
      require-specific: true
    staticcheck:
      checks: ["SA*", "S1*"]
  exclusions:
    rules:
      # A Close whose error matters is not deferred.
      - linters: [errcheck]
        source: '^\s*defer .*\.Close\(.*\)$'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
