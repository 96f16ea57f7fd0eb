# The central profile's part of config.yaml.
central:
  # The channels whose rules central acts on. On the others it only shows what it would have decided.
  channels:
    - pulse/main

  # The public API, POST /api/events/ingest.
  public_listen: "127.0.0.1:0"

  # As admin_tls, for the public API.
  public_tls:
    certificate:
    key:
    proxies: []

  # The address by which others reach it, such as https://pulse.example.org, if it is not public_listen.
  public_url:

  # PostgreSQL URLs. Each that is left empty means a SQLite file in this folder.
  # PULSE_DATABASE and PULSE_IDENTITY_DATABASE override them, and keep passwords out of this file.
  database:
  identity_database:

  # Where revocations are also written, so that a restore cannot undo them. Backups need it. It must
  # survive whatever destroys this folder, and must never be restored from a backup itself.
  journal_dir:

  # How often an epoch of the audit log is sealed.
  epoch_minutes: 60
