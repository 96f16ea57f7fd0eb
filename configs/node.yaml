# A Pulse node. Flags given to `pulse-node init` or `start` are saved here.
# A setting with no value takes its default. Changes apply at the next start.

# The version of this file's format.
version: 1

# An edge keeps and spreads records, and relays events. Central also ingests and decides.
profile: edge

# What `pulse fleet` calls this node, such as edge-berlin-1.
name:

# The id of the network's first registry. Everything else is verified from it.
network:

# Where other nodes and clients connect. Use /ip4/0.0.0.0/tcp/7400 to be reachable from other machines.
# An address that ends in /ws or /tls/ws takes WebSockets, which browsers need.
# In this and every other address, port 0 is replaced by a free port at the first start.
listen:
  - /ip4/127.0.0.1/tcp/0
  - /ip4/127.0.0.1/tcp/0/ws

# The addresses to tell others, if they differ from `listen`, as behind a forwarded port.
announce: []

# For a /tls/ws address: a certificate chain and its key, as PEM files. Or, for a /ws address behind a proxy
# that ends TLS, the proxy's addresses; then nobody else can connect there. Either way, put the name that
# browsers use in `announce`, such as /dns4/edge.example.org/tcp/443/tls/ws.
websocket_tls:
  certificate:
  key:
  proxies: []

# The most clients and nodes that may be connected at once. A low limit of open files leaves fewer: see docs/guides/operators/deploying.md.
max_connections: 4096

# Nodes to stay connected to. One is enough: the rest are found through it, and remembered.
# Central vouches for these, as for the members of its fleet: it holds back while it hears none of them, or while they
# dispute its clock.
peers: []

# For a node that cannot be dialled, as behind NAT: up to four nodes to be reached through, each as
# /ip4/192.0.2.7/tcp/7400/p2p/<its peer id>. Others are then told these and `announce`, not `listen`.
reachable_via: []

# The peer ids of up to 64 nodes that may be reached through this one. Central always may, and nobody else.
# Their traffic is encrypted from end to end, and uses this node's bandwidth without limit.
circuits_for: []

# 0: an anchor's node. 1: the organisation's own. 2: a third party's, which relays no events.
tier: 1

# The channels to relay and keep bundles for, such as [pulse/main]. By default, all of them.
channels:

# Keep every header of the audit log, about 250 bytes a record, so that proofs and deep checks work
# with central gone.
archive: false

# Whether to tell central how this node is, in codes and counts. By default yes, but no at tier 2.
reports:

# The admin API and the console. A request needs the token in admin.token, or one from `pulse token create`.
admin_listen: "127.0.0.1:0"

# Beyond loopback the admin API needs a certificate chain and its key, as PEM files, or the addresses of the proxies
# that end TLS for it, such as [10.0.0.0/24]. With proxies, nobody else can connect.
admin_tls:
  certificate:
  key:
  proxies: []

# Disk space for batches that wait for central. When it is full, senders are told to try later.
queue_mib: 512

# Takes Segment's format, plain JSON and signed webhooks over HTTP. See docs/guides/operators/gateway.md.
gateway:
  # The file of the service key that the gateway sends with. Without it, the node runs no gateway.
  # If the file has a passphrase, put that in PULSE_PASSPHRASE.
  key:

  # Where senders connect.
  listen: "127.0.0.1:0"

  # Beyond loopback it needs a certificate chain and its key, as PEM files, or the addresses of the proxies
  # that end TLS for it. List a proxy on this machine too, or all of its clients count as one address.
  tls:
    certificate:
    key:
    proxies: []

  # The URL that apps and pages use, if a proxy changes the host or adds a path.
  url:

  # The channel whose contract maps the messages, and that they are sent on.
  channel: pulse/main

  # Disk space for requests that wait for central's receipt. Public write keys may fill half of it.
  queue_mib: 1024

  # The messages that one address may send in a minute under public write keys.
  public_per_minute: 6000

  # Signed webhooks, each taken at /v1/webhooks/<name>. The format is stripe or standard, as in
  # { stripe: { format: stripe, secret: { env: STRIPE_WEBHOOK_SECRET } } }.
  webhooks: {}

# How much to log. Logs go to standard error, one JSON object a line.
log_level: info

# Encrypted backups. See docs/guides/operators/backup.md.
backup:
  # Where backups go. Choose another disk, or a folder that is copied off this machine.
  dir:

  # Operators' sealing keys, as `pulse key show` prints them. Any one of them opens a backup.
  keys: []

  # On central, the sealing keys of at least two operators. It takes any two of them together to open identity mapping's part.
  identity_keys: []

  # Back up this often. By default, only when `pulse-node backup` asks.
  every_minutes:

  # When backups are removed. After two days, only the first of each day is kept.
  keep_days: 30

  # When identity mapping's part of a backup is removed.
  identity_keep_days: 90
