version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - intrange
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Each rule lists the packages of this module that its files may import: see docs/architecture.md.
      # A name without "$" includes its subpackages.
      rules:
        leaves:
          files: ["**/ack/*.go", "**/internal/record/*.go", "**/internal/retry/*.go", "**/internal/redact/*.go", "**/internal/topicname/*.go", "**/internal/commitmeta/*.go", "**/internal/terminal/*.go", "**/internal/spelling/*.go", "**/internal/jsoncodec/*.go", "!$test"]
          list-mode: lax
          deny: &module
            - {pkg: github.com/hark-go/hark/, desc: imports run one way}
        monitor:
          files: ["**/internal/monitor/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
        transaction:
          files: ["**/internal/transaction/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
        failure:
          files: ["**/internal/failure/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
        sqldialect:
          files: ["**/internal/sqldialect/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
        source:
          files: ["**/internal/source/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/transaction
        scheduler:
          files: ["**/internal/scheduler/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/source
        deadletter:
          files: ["**/internal/deadletter/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
        staging:
          files: ["**/internal/staging/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/source
        dispatch:
          files: ["**/internal/dispatch/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/scheduler
            - github.com/hark-go/hark/internal/failure
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/staging
        kafka:
          files: ["**/internal/kafka/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/kafka
        delay:
          files: ["**/internal/delay/*.go", "**/internal/control/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/kafka
            - github.com/hark-go/hark/internal/commitmeta
        listener:
          files: ["**/listener/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/dispatch
            - github.com/hark-go/hark/internal/jsoncodec
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/failure
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/transaction
            - github.com/hark-go/hark/internal/staging
        sources:
          files: ["**/consumer/*.go", "**/consumer/kafkago/*.go", "**/share/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/listener$
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/kafka
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/commitmeta
        batch:
          files: ["**/consumer/batch/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/consumer$
            - github.com/hark-go/hark/listener$
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/kafka
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/transaction
        admin:
          files: ["**/internal/admin/**", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/internal/admin
            - github.com/hark-go/hark/internal/control
            - github.com/hark-go/hark/internal/delay
            - github.com/hark-go/hark/internal/kafka
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/commitmeta
            - github.com/hark-go/hark/internal/terminal
            - github.com/hark-go/hark/consumer/batch$
            - github.com/hark-go/hark/listener$
        sql:
          files: ["**/inbox/*.go", "**/outbox/*.go", "!$test"]
          list-mode: lax
          deny: *module
          allow:
            - github.com/hark-go/hark/ack
            - github.com/hark-go/hark/internal/record
            - github.com/hark-go/hark/internal/retry
            - github.com/hark-go/hark/internal/redact
            - github.com/hark-go/hark/internal/topicname
            - github.com/hark-go/hark/factory$
            - github.com/hark-go/hark/listener$
            - github.com/hark-go/hark/internal/deadletter
            - github.com/hark-go/hark/internal/delay
            - github.com/hark-go/hark/internal/dispatch
            - github.com/hark-go/hark/internal/monitor
            - github.com/hark-go/hark/internal/source
            - github.com/hark-go/hark/internal/sqldialect$
            - github.com/hark-go/hark/internal/transaction
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
