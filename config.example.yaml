# Copy this to relay.yaml, then: relay check relay.yaml && relay serve --config relay.yaml
# ${NAME} and ${NAME:-default} are read from the environment. Times are in seconds.
# Only `upstreams` is required. docs/configuration.md describes every key.

upstreams:
  main:
    base_url: https://api.openai.com/v1
    api_key: ${OPENAI_API_KEY}  # sent as Bearer; on /v1/messages, in the header that the client used
    headers: {}                 # extra headers; one whose name suggests a secret is masked like a key
    forward_auth: false         # true: send the client's own key. Otherwise it never leaves the relay
    trust_done: false           # true: this provider ends healthy Chat streams with [DONE] and no reason
    stream_only: false          # true: ask it for a stream even when the client wants JSON
    include_usage: true         # ask for Chat usage when the client did not, and hide the extra chunk
    websocket: false            # true: send WebSocket turns over a WebSocket, not by POST
  backup:
    base_url: http://127.0.0.1:8000/v1
    speaks: [chat]                   # what it serves, the preferred one first; other dialects are translated
    prefill: continue_final_message  # how it continues an assistant message; see docs/continuation.md
    prices:                          # dollars per million tokens, over the bundled list
      local-model: {input: 0, output: 0, cached: 0, cache_write: 0}

# Optional. Without routes, every model goes to the upstreams in order.
routes:
  - model: "gpt-*"              # a name or a glob; the first match wins; no match is a 404
    strategy: ordered           # or weighted, with a weight on each target
    targets:
      - {upstream: main, retries: 1}            # tries again here before moving on
      - {upstream: backup, model: local-model, weight: 1}  # the model is renamed for this target
    policy: {cooldown: 60}                      # overrides for this route
  - model: "*"
    targets:
      - {upstream: main}

# These are the defaults.
policy:
  connect_timeout: 10
  idle_timeout: 300             # no bytes at all on a stream
  progress_timeout: 1800        # nothing but comments and pings; also the wait for a JSON answer
  first_output_timeout: null    # no output yet on a stream
  terminal_grace: 5             # the wait for the rest after a finish reason or a bare error
  keepalive: 15
  hold_timeout: 90              # past this, the next frame commits the attempt
  max_attempts: null            # a hard cap over all targets; never fewer than one try of each
  patience: 20                  # how much of an outage is sat out
  hedge_after: auto             # when a silent stream's next target is asked too; or seconds; null: never
  backoff: 0.25                 # the first wait before asking the same target again; it doubles
  cooldown: 30                  # 0: never pass over a target
  retry_budget: 0.2             # repeats of one target as a share of its requests; null: no budget
  delivery: live                # or whole: hold all output to the end, so that any cut can be retried
  tool_calls: hold              # or stream
  repair_history: true
  max_continuations: 2          # tries at resuming a cut answer; 0: none
  cut_terminal: failed          # or incomplete (Responses only)

limits:
  max_open_requests: 16384
  max_held_bytes: 1073741824    # bodies, answers and socket messages in memory, over all requests
  request_timeout: 30           # for a client that sends its request too slowly

# When set, /v1 needs one of these keys. Required on a non-loopback address if an upstream has a key.
# clients:
#   my-app: ${MY_APP_KEY}       # no limits
#   support-bot:                # see docs/teams.md
#     keys: ["${OLD_KEY}", "${NEW_KEY}"]  # or sha256:..., as `relay key NAME` prints it
#     models: ["gpt-*-mini"]
#     requests_per_minute: 600
#     max_open: 20
#     budget: {usd: 50, per: day}

# The key for /relay. Required to use it on a non-loopback address.
# admin_key: ${RELAY_ADMIN_KEY}

# The default is relay/ledger.db in the user's data folder.
# ledger: postgresql://relay:${POSTGRES_PASSWORD}@127.0.0.1/relay

captures: null                  # a folder for the raw bytes of cut and failed attempts, for `relay replay`
retention_days: null            # null: no row is ever deleted
drain_timeout: 25               # how long open streams get after SIGTERM
