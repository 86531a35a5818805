version: "2"

linters:
  default: standard
  enable:
    - bidichk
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
