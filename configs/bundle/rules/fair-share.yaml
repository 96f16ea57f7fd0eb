rule:
  id: fair-share
  name: Slow a sender that crowds the others out
  # Every node runs this for each batch that it is offered. It sees sizes and counts, never content.
  runtime: edge
  applies_when:
    any:
      - node.senders > 1 and peer.bytes_last_minute > 10_000_000
      - node.queue_fill > 0.5 and peer.queue_share > 0.5
  # Central's peers are edges, and each speaks for many senders.
  forbidden_when: node.profile == "central"
  then:
    propose_action: cap_traffic
    params:
      bytes_per_minute: 5000000
