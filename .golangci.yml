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
    # Imports run one way, down the list in docs/internals/architecture.md. Each rule names the
    # packages of this module that a layer may import. A name takes in all below it, unless it ends in $.
    depguard:
      rules:
        only-fs-knows-fuse:
          files: ["!**/fs/*.go", "!**/fs/device/**", "!**/scripts/**"]
          deny: [{pkg: github.com/hanwen/go-fuse, desc: "the kernel's protocol belongs in fs and fs/device"}]
        only-cli-knows-flags:
          files: ["!**/internal/cli/*.go", "!**/packaging/**", "!$test"]
          deny: [{pkg: github.com/urfave/cli, desc: "flags belong in internal/cli"}]
        daemon:
          files: ["**/internal/daemon/**", "!$test"]
          deny: [{pkg: topicfs/internal/cli, desc: "the commands call the daemon, and not the other way round"}]
        keeper:
          files: ["**/internal/daemon/keeper/*.go", "**/internal/daemon/stash/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/fs/device$, topicfs/internal/daemon/stash, topicfs/internal/sys]
          deny: &other-layers [{pkg: topicfs/, desc: "this layer may import only the packages that .golangci.yml allows it"}]
        fs:
          files: ["**/fs/*.go", "**/fs/node/*.go", "**/fs/tree/*.go", "**/fs/access/*.go", "**/fs/watch/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/fs/, topicfs/internal/monitor, topicfs/internal/backend, topicfs/engine, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        device:
          files: ["**/fs/device/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/sys]
          deny: *other-layers
        below-the-device:
          files: ["**/fs/node/*.go", "**/fs/tree/*.go", "**/fs/access/*.go", "**/fs/watch/*.go", "!$test"]
          deny: [{pkg: topicfs/fs/device, desc: "only package fs speaks to the kernel"}]
        broker:
          files: ["**/internal/kafka/broker/**", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/kafka/broker/, topicfs/internal/backend, topicfs/engine, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        cluster:
          files: ["**/internal/kafka/cluster/*.go", "**/internal/kafka/clientconfig/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/kafka/clientconfig, topicfs/internal/backend, topicfs/cleaner, topicfs/engine, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        monitor:
          files: ["**/internal/monitor/*.go", "**/internal/backend/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/backend, topicfs/cleaner, topicfs/engine, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        cleaner:
          files: ["**/cleaner/*.go", "**/engine/verify/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/engine, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        store:
          files: ["**/engine/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/engine/, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        topic-files:
          files: ["**/engine/keys/**", "**/engine/merge/*.go", "**/engine/quota/*.go", "**/engine/txn/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/engine/keys/keyrun, topicfs/engine/view, topicfs/engine/partition, topicfs/engine/segment, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        view:
          files: ["**/engine/view/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/engine/partition, topicfs/engine/segment, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        partition:
          files: ["**/engine/partition/*.go", "**/engine/segmentset/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/engine/segment, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        segment:
          files: ["**/engine/segment/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/index, topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        data-and-syntax:
          files: ["**/internal/data/**", "**/internal/syntax/**", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/data, topicfs/internal/syntax, topicfs/internal/sys]
          deny: *other-layers
        sys:
          files: ["**/internal/sys/**", "**/index/*.go", "!$test"]
          list-mode: lax
          allow: [topicfs/internal/sys]
          deny: *other-layers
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
