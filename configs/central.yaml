# The central profile's part of config.yaml.
central:
  # The channels whose rules central acts on. On the others it only shows what it would have decided.
  channels:
    - pulse/main

  # The public API, for backends and apps.
  public_listen: "127.0.0.1:0"

  # As admin_tls, for the public API.
  public_tls:
    certificate:
    key:
    proxies: []

  # The address by which others reach the public API, such as https://pulse.example.org, if it is not public_listen.
  public_url:

  # A PostgreSQL URL. Left empty, it means a SQLite file in the node's folder.
  # PULSE_DATABASE overrides it, and keeps the password out of this file.
  database:

  # A PostgreSQL URL of a read replica of that database, for insights, reports and other questions. A replica that
  # lags or is down is passed over for the database itself. PULSE_READ_REPLICA overrides it.
  read_replica:

  # As `database`, for identity mapping's database. PULSE_IDENTITY_DATABASE overrides it.
  identity_database:

  # A PostgreSQL role for BI tools, such as pulse_bi. Central keeps read-only views for it. See docs/guides/operators/monitoring.md.
  reporting_role:

  # Identity mapping. See docs/guides/operators/identity.md.
  identity:
    # While it runs inside central, how many calls each caller may make.
    calls_per_minute: 60000
    # While it runs inside central, how long the access log is kept.
    access_log_days: 365
    # Where it is, if it runs by itself (`--profile identity`), such as https://identity.internal:7480.
    # url:
  # Where revocations and erasures are also written, so that a restore cannot undo them. Backups need it. It must
  # survive whatever destroys the node's folder, and must never be restored from a backup itself.
  # Without it they go to a journal in that folder, which serves only if the databases alone go back in time.
  journal_dir:

  # How often an epoch of the audit log is sealed.
  epoch_minutes: 60

  # Apps on people's devices, and limits for whoever sends. docs/guides/developers/devices.md has more.
  devices:
    # The web origins whose pages may call the public API, such as https://shop.example.org.
    allowed_origins: []
    # How many devices a person may have. One more signs out the one that was seen longest ago.
    max_per_person: 20
    # How long an action waits for a device, unless its own expires_at comes first.
    action_max_age_hours: 72
    # For each key, on each replica. One with no default is no limit until it is set. Revocations are counted apart.
    limits:
      # Events and consent from one device.
      device_items_per_minute: 6000
      # Calls from one device, such as polls and acks.
      device_calls_per_minute: 1200
      # Events, consent and addresses from one service key.
      service_items_per_minute:
      # Calls from one service key.
      service_calls_per_minute:
      # By event type, such as `app.screen_viewed: 600`.
      events_per_minute: {}

  # Where actions go, by the `target` that the bundle gives them. One whose target is missing here waits.
  # docs/guides/operators/dispatch.md explains the settings of a webhook, and docs/guides/operators/mail.md those of mail and push.
  # targets:
  #   billing:
  #     type: webhook
  #     url: https://billing.example.com/pulse
  #     secret: { env: BILLING_WEBHOOK_SECRET } # or { file: billing.secret }
  #     identity: true # tell it who the person is, and not only their pseudonym
  #   mail: # an entry that lists actions takes those, and may have any name
  #     type: smtp
  #     actions: [send_transactional_email, send_marketing_email] # marketing mail also needs public_url
  #     host: smtp.example.com
  #     user: pulse
  #     password: { env: SMTP_PASSWORD }
  #     from: shop@example.com
  #     dkim: { domain: example.com, selector: pulse, key: { file: dkim.key } } # pulse target dkim-key
  #     report_secret: { file: mail-reports.secret } # signs reports of bounces and complaints
  #   push:
  #     type: web_push
  #     actions: [send_push]
  #     key: { file: push.key } # pulse target push-key
  #     contact: mailto:ops@example.com

  # When a node that reports counts as STALE, OFFLINE or DEGRADED. Nodes learn these from central. See docs/guides/operators/fleet.md.
  fleet:
    # How often a node reports its health.
    heartbeat_seconds: 30
    # The silence after which it is STALE.
    stale_after_seconds: 90
    # The silence after which it is OFFLINE.
    offline_after_seconds: 300
    # How far its clock may be from central's before it is DEGRADED.
    max_clock_skew_ms: 5000
    # Places for nodes that neither the registry names nor `pulse fleet admit` has vouched for.
    max_guests: 64

  # The daily check of trained models. See docs/guides/marketers/models.md.
  models:
    # Whether drift or an erasure trains a candidate for the signers. Either way, status warns of them.
    retrain: true
    # An input has drifted when its population stability index is above this.
    drift_threshold: 0.25

  # The language model behind "pulse ask". Without this section nothing is ever sent. docs/guides/marketers/llm.md explains each setting.
  # llm:
  #   provider: anthropic # or openai, or compatible for a local server
  #   url: https://api.anthropic.com # or https://api.openai.com/v1, or http://127.0.0.1:11434/v1
  #   model: the provider's name for one that takes tools
  #   api_key: { env: PULSE_LLM_KEY } # or { file: llm.key }
  #   tokens_per_day: 2000000

  # Weekly observation of searches and cohorts, which changes no decision. See docs/guides/marketers/shadow.md.
  shadow:
    # "off" or "shadow". Any other word fails each run.
    mode: "off"
    # The event type of a search.
    search_event: search.performed
    # Its field with the query's keyed hash.
    query_field: query_hmac
    # The fewest active members with which a cohort is observed.
    cohort_sample_floor: 30
    # What the report of four weeks is held to. docs/guides/marketers/shadow.md explains each.
    # thresholds:
