version: "2"
run:
  build-tags: [synctests, mutants, clients, compose, monitoring, parity, upgrade]
linters:
  default: standard
  enable: [errorlint, gochecknoinits, gocritic, misspell, nolintlint, unconvert, usetesting]
  exclusions:
    presets: [std-error-handling]
  settings:
    misspell:
      ignore-rules: [cancelled, behaviour]
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable: [gofmt]
