version: "2"
run:
  build-tags: [synctests, mutants, clients, compose, hostile, kubernetes, monitoring, packages, parity, testcontainers, tiering, upgrade]
linters:
  default: standard
  enable: [errorlint, gochecknoinits, gocritic, lll, misspell, nolintlint, unconvert, usetesting]
  exclusions:
    presets: [std-error-handling]
  settings:
    lll:
      line-length: 140
      tab-width: 4
    misspell:
      ignore-rules: [cancelled, behaviour]
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable: [gofmt]
