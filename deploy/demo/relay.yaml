# Both upstreams are `relay faults`. The model that a target asks for says how often it fails.
upstreams:
  flaky: &faults
    base_url: ${RELAY_UPSTREAM}
    include_usage: true
  steady: *faults

routes:
  - model: live  # a cut after the first word reaches the client
    targets: &targets
      - {upstream: flaky, model: "mix:rate=0.4,delay=0.02"}
      - {upstream: steady, model: "mix:rate=0.05,delay=0.04"}
  - model: continued
    targets: *targets
    policy: {max_continuations: 2}
  - model: whole
    targets:
      - {upstream: flaky, model: "mix:rate=0.4,delay=0.02", retries: 1}
      - {upstream: steady, model: "mix:rate=0.05,delay=0.04"}
    policy: {delivery: whole}

policy:
  cooldown: 1  # short, or the flaky upstream would be passed over most of the time

prices:
  "*": {input: 2.5, output: 10}  # made up

admin_key: ${RELAY_ADMIN_KEY}
drain_timeout: 5
