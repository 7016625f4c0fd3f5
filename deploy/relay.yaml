# The sidecar in compose.yaml. It holds no provider key: each client sends its own.
# To keep the key here, replace forward_auth with api_key, and add clients.
upstreams:
  main:
    base_url: ${RELAY_UPSTREAM:-https://api.openai.com/v1}
    forward_auth: true

admin_key: ${RELAY_ADMIN_KEY}
drain_timeout: 25  # stop_grace_period in compose.yaml must be over 6 s longer
