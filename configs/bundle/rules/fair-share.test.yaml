tests:
  - name: a flooding sender is slowed
    rule: fair-share
    given: { node.profile: edge, node.senders: 2, peer.bytes_last_minute: 20000000 }
    expect: fires

  - name: a sender that has the node to itself is not
    rule: fair-share
    given: { node.profile: edge, node.senders: 1, node.queue_fill: 0.1, peer.bytes_last_minute: 20000000 }
    expect: skipped
