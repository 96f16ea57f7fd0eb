import { MAX_REPORT_BYTES as MAX_MAIL_REPORT_BYTES } from '../../central/actions/dispatch/mail/reports.ts'
import { MAX_FORM_BYTES } from '../../central/actions/dispatch/mail/unsubscribe.ts'
import { MAX_REPLY_BYTES as MAX_LLM_REPLY_BYTES } from '../../central/analytics/llm/providers/transport.ts'
import { DEVICE_DECISIONS_PER_DAY } from '../../central/decisions/engine/from-device.ts'
import { OUTAGES_KEPT } from '../../central/events/ingest/outages.ts'
import { MAX_WAITING_ITEMS } from '../../central/events/ingest/writer.ts'
import { REQUESTS_PER_MINUTE } from '../../central/monitoring/fleet/report-collector.ts'
import { MAX_LONG_POLLS, MAX_LONG_POLLS_PER_SUBJECT } from '../../central/people/devices/calls/long-polls.ts'
import { DevicesConfig } from '../../central/people/devices/config.ts'
import { COSTLY_PER_MINUTE, WITHDRAWALS_PER_MINUTE } from '../../central/people/devices/limits.ts'
import { MAX_PUSH_SLOTS } from '../../central/people/identity/contacts.ts'
import { MAX_LIVE_CODES } from '../../central/people/identity/referrals.ts'
import { MAX_CALL_BYTES as MAX_IDENTITY_CALL_BYTES } from '../../central/people/identity/routes.ts'
import { LINKS_A_MINUTE_FOR_ONE_PERSON } from '../../central/people/identity/service.ts'
import { MAX_MERGED_IDS } from '../../central/people/merging/merge.ts'
import { MAX_APP_EXPORT } from '../../central/people/rights/export.ts'
import { MAX_JSON_BYTES } from '../../cli/files/read-write.ts'
import { MAX_RESPONSE_BYTES } from '../../client/light/http.ts'
import { MAX_SOURCE_LENGTH } from '../../contracts/documents/document.ts'
import { MAX_DIAGNOSTICS } from '../../contracts/documents/source-node.ts'
import { MAX_DOCUMENT_DEPTH } from '../../contracts/documents/yaml.ts'
import { MAX_INPUTS, MAX_OUTPUTS, MAX_TREES } from '../../contracts/models/artifact.ts'
import { MAX_TREE_DEPTH } from '../../contracts/models/trees.ts'
import { MAX_FORMULA_DEPTH } from '../../contracts/semantic/read.ts'
import { MAX_TYPE_DEPTH } from '../../contracts/telemetry/field-types.ts'
import { MAX_LOCALES } from '../../contracts/templates/content.ts'
import { MAX_RENDERED_LENGTH } from '../../contracts/templates/render.ts'
import { MAX_BLOCK_DEPTH, MAX_TEMPLATE_SIZE } from '../../contracts/templates/subset-parser.ts'
import { MAX_REPEATS, MAX_TEXT_LENGTH } from '../../contracts/templates/syntax.ts'
import { NodeConfig } from '../../daemon/config.ts'
import { FAILURES_A_MINUTE } from '../../daemon/http/failure-limiter.ts'
import { HTTP_LIMITS, MAX_HTTP_CONNECTIONS, MAX_UNFINISHED_BODIES } from '../../daemon/http/limits.ts'
import { createHttpServer } from '../../daemon/http/server.ts'
import { IDLE_TIMEOUT } from '../../daemon/network/transports.ts'
import { MAX_ACCOUNTS_AT_ONE_ADDRESS } from '../../daemon/relay/accounts.ts'
import { KEEP } from '../../daemon/relay/forwarder.ts'
import { URGENT_REVOCATIONS_PER_MINUTE } from '../../daemon/relay/policy.ts'
import { CALL_LIMITS, CALL_OVERHEAD, CALL_TIMEOUT } from '../../daemon/relay/rpc-server.ts'
import { MAX_BACKLOG, MAX_CIRCUITS_FROM_ONE_PEER, MAX_CIRCUITS_TO_ONE_NODE } from '../../dht/host/circuits.ts'
import { MAX_STREAMS_OF_A_PROTOCOL } from '../../dht/host/host.ts'
import { MAX_WINDOW } from '../../dht/host/muxer.ts'
import {
  CONNECTIONS_A_SECOND_FROM_ONE_HOST,
  HANDSHAKE_TIMEOUT,
  MAX_HANDSHAKES,
} from '../../dht/host/stack.ts'
import { MAX_BYTES, MAX_ENTRIES } from '../../dht/kademlia/datastore.ts'
import { MAX_STREAMS } from '../../dht/kademlia/kademlia.ts'
import { SHARE_FACTOR } from '../../dht/limits/fair-share-limiter.ts'
import { EXEMPT_BYTES, MAX_BYTES_IN_FLIGHT } from '../../dht/limits/memory-limiter.ts'
import { MAX_NODE_RECORDS } from '../../dht/storage/node-directory.ts'
import { MAX_RECORD_BYTES } from '../../dht/storage/record-store.ts'
import { MAX_MESSAGE_BYTES } from '../../dht/transports/node.ts'
import { MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_LENGTH } from '../../policy/parser.ts'
import { KIB, MIB } from '../../protocols/bytes.ts'
import { MAX_CALL_BYTES as MAX_CALL_JSON_BYTES } from '../../protocols/devices/call.ts'
import { MAX_DECISION_BYTES } from '../../protocols/devices/on-device.ts'
import { MAX_WAIT_SECONDS } from '../../protocols/devices/operations.ts'
import { SHORTEST_OUTAGE } from '../../protocols/downtime.ts'
import { HEADERS, MAX_HEADERS, PROOF } from '../../protocols/exchanges/audit.ts'
import { MAX_CALL_BYTES, MAX_REPLY_BYTES } from '../../protocols/exchanges/calls.ts'
import { MAX_FRAME_BYTES, MAX_OUTAGES, MAX_UNANSWERED } from '../../protocols/exchanges/delivery.ts'
import {
  ARTIFACTS,
  HEADS,
  MAX_NODES_SHARED,
  NODES,
  PAUSES,
  PUBLISH,
  RECORDS,
} from '../../protocols/exchanges/records.ts'
import { MAX_UNREAD_FRAMES } from '../../protocols/exchanges/wire.ts'
import { MAX_BUNDLE_ARTIFACTS, MAX_BUNDLE_BYTES } from '../../protocols/manifest.ts'
import { MAX_VALUES } from '../../protocols/parse.ts'
import { MAX_REPORT_BYTES } from '../../protocols/reports/envelope.ts'
import { MAX_REPORTS, REPORTS } from '../../protocols/reports/exchange.ts'
import { REQUEST_TIMEOUT } from '../../protocols/runtime/deadline.ts'
import { MAX_BATCH_BYTES, MAX_BATCH_ITEMS } from '../../protocols/telemetry/batch.ts'
import { DAY, SECOND } from '../../protocols/time.ts'
import { blocks, table } from './markdown.ts'

/** What is limited, the limit, and what happens past it. */
type Row = [what: string, limit: string, consequence: string]

const count = (value: number | undefined): string => (value as number).toLocaleString('en-US')
const size = (bytes: number): string =>
  bytes % MIB === 0 ? `${bytes / MIB} MiB` : `${count(bytes / KIB)} KiB`
const seconds = (milliseconds: number): string => `${milliseconds / SECOND} s`
const perMinute = (value: number | undefined): string => `${count(value)} a minute`
const shared = (limit: string): string => `${limit}, [shared](#sharing)`

const node = NodeConfig.parse({ version: 1 })
const devices = DevicesConfig.parse({})

const RESET = 'The stream is reset.'
const RATE_LIMITED = 'The answer is `rate_limited`.'
const TOO_MANY_CALLS = 'The call fails with `too_many_calls`.'
const STATUS_413 = 'The answer is 413.'
const NO_COMPILE = 'The bundle does not compile.'

const exchange = (name: string, sizes: { maxRequestBytes: number; maxResponseBytes: number }): Row => [
  `The \`${name}\` exchange`,
  `${size(sizes.maxRequestBytes)} for the request, ${size(sizes.maxResponseBytes)} for the response`,
  RESET,
]

const LIMITS: { title: string; note?: string; rows: Row[] }[] = [
  {
    title: 'Connections between peers',
    note:
      'A connection on which nothing arrives is closed after 30 to 40 s. A closing page may post one batch of 64 KiB to a\n' +
      'WebSocket port, and that counts as an unfinished handshake. A low limit on [open files](node.md#open-files)\n' +
      'lowers the limits on connections, both here and for HTTP.',
    rows: [
      [
        'Connections (`max_connections`)',
        shared(count(node.max_connections)),
        'Inbound connections are refused.',
      ],
      ['Unfinished handshakes', shared(count(MAX_HANDSHAKES)), 'The connection is closed.'],
      [
        'Unfinished WebSocket upgrades, which are counted separately',
        shared(count(MAX_HANDSHAKES)),
        'The connection is closed.',
      ],
      ['The time for a handshake', seconds(HANDSHAKE_TIMEOUT), 'The connection is closed.'],
      [
        'New connections from one host or proxy',
        `${CONNECTIONS_A_SECOND_FROM_ONE_HOST} a second`,
        'The connection is refused.',
      ],
      ['A WebSocket message', size(MAX_MESSAGE_BYTES), 'The socket is closed.'],
      ['Silence on a WebSocket', seconds(IDLE_TIMEOUT), 'The socket is closed.'],
      ['A Yamux frame', size(MAX_WINDOW), 'The connection is closed as soon as the length is read.'],
      [
        'Open streams on one connection',
        `${MAX_STREAMS_OF_A_PROTOCOL} for each protocol, ${MAX_STREAMS} for Kademlia`,
        'The new stream is reset.',
      ],
      [
        'Relayed circuits',
        `${MAX_CIRCUITS_TO_ONE_NODE} to one node, ${MAX_CIRCUITS_FROM_ONE_PEER} from one peer`,
        'The circuit is refused. An open circuit has no limit on time or data.',
      ],
      [
        'Data that waits in a circuit for a slow reader',
        `${size(MAX_BACKLOG)} each way`,
        'The circuit is closed.',
      ],
    ],
  },
  {
    title: 'Frames',
    note: 'These limits apply to frames from a peer and to one. A frame that is too large is refused as soon as its length is read.',
    rows: [
      ['A `heads` or `feed` frame, and the heads in `watch`', size(HEADS.maxRequestBytes), RESET],
      exchange('records', RECORDS),
      ['A `nodes` frame', `${size(NODES.maxRequestBytes)}, ${MAX_NODES_SHARED} records`, RESET],
      exchange('pauses', PAUSES),
      exchange('artifacts', ARTIFACTS),
      exchange('publish', PUBLISH),
      exchange('proof', PROOF),
      exchange('headers', HEADERS),
      ['Headers in one `headers` response', count(MAX_HEADERS), RESET],
      exchange('reports', REPORTS),
      ['A `telemetry` frame', size(MAX_FRAME_BYTES), RESET],
      [
        'A `calls` frame',
        `${size(MAX_CALL_BYTES)} for a call, ${size(MAX_REPLY_BYTES)} for its reply`,
        'The call fails with `too_large`.',
      ],
      [
        'Values in a frame, a token or a record, at any depth',
        count(MAX_VALUES),
        'It is refused as `malformed`.',
      ],
      ['A record', size(MAX_RECORD_BYTES), 'It is refused as `malformed`.'],
      [
        'The wait for a response',
        seconds(REQUEST_TIMEOUT),
        'The request fails with `timeout`. A node waits twice as long for a request. An exchange gets 1 s more for every 62,500 bytes that it moves.',
      ],
      [
        `Memory for unfinished frames, unfinished exchanges and unread data, including libp2p's own. Only those over ${size(EXEMPT_BYTES)} count.`,
        `${size(MAX_BYTES_IN_FLIGHT)} in all`,
        'The oldest streams or connections are reset.',
      ],
      [
        'Answers on a stream that the peer has not read',
        `${count(MAX_UNREAD_FRAMES)}, and more for calls at central`,
        RESET,
      ],
    ],
  },
  {
    title: 'What a node stores for other peers',
    rows: [
      [
        'Node records',
        count(MAX_NODE_RECORDS),
        "Records of unknown nodes are dropped first. The node keeps its own, central's, and those of nodes that have answered it.",
      ],
      [
        'Provider records, and addresses of unconnected peers',
        `${count(MAX_ENTRIES)} entries and ${size(MAX_BYTES)} for each kind`,
        'The oldest are dropped.',
      ],
      ['Unanswered batches on one stream', count(MAX_UNANSWERED), RESET],
      [
        "An edge's queue (`queue_mib`)",
        shared(size(node.queue_mib * MIB)),
        'The answer is `queue_full`, and the sender tries again later.',
      ],
      [
        "A batch's time in the queue, while the edge runs and the channel is not halted",
        `${KEEP / DAY} days`,
        'The batch is dropped as `expired`. Setting the clock ahead does not shorten the time.',
      ],
      [
        'Batches of revocations that are forwarded first, for each account',
        perMinute(URGENT_REVOCATIONS_PER_MINUTE),
        'Further ones wait with the other batches.',
      ],
      [
        'Keys at one address that have an account of their own',
        count(MAX_ACCOUNTS_AT_ONE_ADDRESS),
        'Further keys share one account.',
      ],
      [
        'Open calls from one peer',
        `${size(CALL_LIMITS.edge.eachPeer)} at an edge, ${size(CALL_LIMITS.central.eachPeer)} at central`,
        `${TOO_MANY_CALLS} Each call counts as its size plus ${size(CALL_OVERHEAD)}.`,
      ],
      [
        'Open calls from all peers',
        shared(`${size(CALL_LIMITS.edge.inAll)} at an edge, ${size(CALL_LIMITS.central.inAll)} at central`),
        TOO_MANY_CALLS,
      ],
      ['The time that a call stays open', seconds(CALL_TIMEOUT), 'The call fails with `timeout`.'],
    ],
  },
  {
    title: 'HTTP listeners',
    note: 'These limits apply to the public API, the admin API and identity mapping.',
    rows: [
      ['Connections', shared(count(MAX_HTTP_CONNECTIONS)), 'The new connection is closed at once.'],
      ['Request headers', size(HTTP_LIMITS.maxHeaderSize), 'The answer is 431.'],
      ['The time for the TLS handshake', seconds(HTTP_LIMITS.handshakeTimeout), 'The connection is closed.'],
      [
        'The time to send a request',
        `${seconds(HTTP_LIMITS.headersTimeout)} for the headers, ${seconds(HTTP_LIMITS.requestTimeout)} in all`,
        'The answer is 408, and the connection is closed.',
      ],
      ['Unfinished bodies', `${size(MAX_UNFINISHED_BODIES)} in all`, 'The oldest requests are cut off.'],
      [
        'Failed requests from one address',
        perMinute(FAILURES_A_MINUTE),
        '[Whoever fails again](#failed-requests) gets 429.',
      ],
      [
        'A body for the admin API, unless the route takes bundles',
        size(createHttpServer(console).initialConfig.bodyLimit as number),
        'The answer is 413. Without a valid token it is 401, before the body is read.',
      ],
      ['A body for identity mapping', size(MAX_IDENTITY_CALL_BYTES), STATUS_413],
      ["A mail provider's report", size(MAX_MAIL_REPORT_BYTES), STATUS_413],
      ['An unsubscribe form', size(MAX_FORM_BYTES), STATUS_413],
      [
        "Unsubscribes with one person's links",
        perMinute(LINKS_A_MINUTE_FOR_ONE_PERSON),
        'The page says to try again later. Forged links do not count.',
      ],
    ],
  },
  {
    title: 'Central',
    note: 'These limits apply over HTTP and through a relay. [The device protocol](device-protocol.md#rate-limits) explains the settings.',
    rows: [
      [
        'A batch, after decompression',
        `${size(MAX_BATCH_BYTES)}, ${count(MAX_BATCH_ITEMS)} items`,
        'The answer is 413 or `malformed`.',
      ],
      [
        `Outages of ${seconds(SHORTEST_OUTAGE)} or more that central remembers`,
        count(OUTAGES_KEPT),
        'The oldest are forgotten.',
      ],
      [
        'Outages of the last day that an edge reports to central',
        count(MAX_OUTAGES),
        'The oldest are left out.',
      ],
      ['Items that wait to be written', count(MAX_WAITING_ITEMS), 'The answer is `busy`.'],
      ["A call's JSON", size(MAX_CALL_JSON_BYTES), 'The answer is 413 or `too_large`.'],
      [
        "A device's items (`device_items_per_minute`)",
        perMinute(devices.limits.device_items_per_minute),
        RATE_LIMITED,
      ],
      [
        "A device's calls (`device_calls_per_minute`)",
        perMinute(devices.limits.device_calls_per_minute),
        RATE_LIMITED,
      ],
      ["A device's exports", perMinute(COSTLY_PER_MINUTE.export), RATE_LIMITED],
      [
        "A device's export",
        `${MAX_APP_EXPORT / 2 ** 20} MiB`,
        'The answer is `too_large`. An operator can still export the person.',
      ],
      ["A device's changes of key", perMinute(COSTLY_PER_MINUTE.rekey), RATE_LIMITED],
      ["A device's calls that report decisions", perMinute(COSTLY_PER_MINUTE.decided), RATE_LIMITED],
      [
        "A device's push or referral calls of each kind",
        perMinute(COSTLY_PER_MINUTE.push_subscribe),
        RATE_LIMITED,
      ],
      ['Enrolments for one person', perMinute(COSTLY_PER_MINUTE.enrol), RATE_LIMITED],
      [
        'Purposes that a device withdraws, on top of its limit on items',
        perMinute(WITHDRAWALS_PER_MINUTE),
        'Further withdrawals count as items.',
      ],
      [
        'Decisions from one device',
        `${DEVICE_DECISIONS_PER_DAY} a day`,
        'Further decisions wait for the next UTC day.',
      ],
      ['A decision from a device', size(MAX_DECISION_BYTES), 'It is refused as `too_large`.'],
      [
        'The wait that a long poll asks for',
        seconds(MAX_WAIT_SECONDS * SECOND),
        'The call is refused as `malformed`.',
      ],
      [
        'Open long polls',
        `${count(MAX_LONG_POLLS)} in all, ${MAX_LONG_POLLS_PER_SUBJECT} for one person`,
        'The answer is `busy`.',
      ],
      [
        "A person's devices (`max_per_person`)",
        count(devices.max_per_person),
        'The device that was seen longest ago is signed out.',
      ],
      ["A person's push subscriptions", count(MAX_PUSH_SLOTS), 'The new subscription is refused.'],
      ['Ids merged into one person', count(MAX_MERGED_IDS), 'The merge is refused.'],
      ["A person's live referral codes", count(MAX_LIVE_CODES), 'The new code is refused.'],
      ["A node's reports in one request", count(MAX_REPORTS), RESET],
      ["A node's report", size(MAX_REPORT_BYTES), 'It is rejected as `TOO_LARGE`.'],
      [
        'Requests with reports',
        `${perMinute(REQUESTS_PER_MINUTE.member)} from a member, ${REQUESTS_PER_MINUTE.guest} from a guest, ${REQUESTS_PER_MINUTE.newcomers} from all new nodes together`,
        RATE_LIMITED,
      ],
      ["A language model's reply", size(MAX_LLM_REPLY_BYTES), 'The request fails with `llm_malformed`.'],
    ],
  },
  {
    title: 'Clients and commands',
    rows: [
      ['An HTTP response in light mode', size(MAX_RESPONSE_BYTES), 'The request fails with `unreachable`.'],
      [
        'A file with a receipt, evidence or a proposal, and one line of an audit export or of its bodies',
        size(MAX_JSON_BYTES),
        'The command fails with `too_large`.',
      ],
    ],
  },
  {
    title: 'Bundles',
    rows: [
      // The manifest is one of a bundle's artifacts.
      [
        'A bundle',
        `${count(MAX_BUNDLE_ARTIFACTS - 1)} files, ${size(MAX_BUNDLE_BYTES)} in canonical form`,
        NO_COMPILE,
      ],
      ['A file', `${count(MAX_SOURCE_LENGTH)} characters, nested ${MAX_DOCUMENT_DEPTH} deep`, NO_COMPILE],
      [
        'An expression',
        `${count(MAX_EXPRESSION_LENGTH)} characters, nested ${MAX_EXPRESSION_DEPTH} deep`,
        NO_COMPILE,
      ],
      ['A type', `Nested ${MAX_TYPE_DEPTH} deep`, NO_COMPILE],
      ['Formulas that are built on each other', `${MAX_FORMULA_DEPTH} deep`, NO_COMPILE],
      [
        "A template's text",
        `${count(MAX_TEXT_LENGTH)} characters, ${MAX_REPEATS} tags, blocks nested ${MAX_BLOCK_DEPTH} deep`,
        NO_COMPILE,
      ],
      [
        'A template with all of its locales',
        `${MAX_LOCALES} locales, ${count(MAX_TEMPLATE_SIZE)} characters`,
        NO_COMPILE,
      ],
      [
        'A model',
        `${MAX_INPUTS} inputs, ${MAX_OUTPUTS} outputs, ${MAX_TREES} trees for each output, trees ${MAX_TREE_DEPTH} deep`,
        NO_COMPILE,
      ],
      ['Mistakes that one check reports', count(MAX_DIAGNOSTICS), 'Checking stops.'],
      ['A rendered message', `${count(MAX_RENDERED_LENGTH)} characters`, 'The message is not sent.'],
    ],
  },
]

const EXPLANATIONS = `## Sharing

Anyone can make new peer keys, so a shared limit is divided by address: an IPv4 address, or an IPv6 /56.
An address may hold ${SHARE_FACTOR} times what it leaves free. Alone it gets ${SHARE_FACTOR}/${SHARE_FACTOR + 1}, so an address that holds little still finds room.
An edge forwards its queue for each address in turn, however many keys and streams the address has.

[Edge rules](rules.md) measure traffic by account. The first ${MAX_ACCOUNTS_AT_ONE_ADDRESS} keys at an address each have their own account, for as long as
they send once a minute. All further keys there share one account, so new keys do not get around a cap.

Loopback and a listener's \`proxies\` carry many clients, so they are not treated as one address. Behind them the queue, calls and accounts
are divided by key, and connections are not divided at all, so limit each client's address at the proxy. A peer that arrives over a
circuit counts as the address of the node that relays it.

## Failed requests

A wrong signature, key, token or link counts against its address, and so does every other 4xx except 409 and 429. An address
past its limit is not blocked, or one flooder could lock out a whole office. Instead, whoever fails there once more gets
429 with \`Retry-After\` for a minute, before the body is read or a signature is checked. An enrolled device is recognised by its
key, and anyone else by their connection. A valid admin token and a \`GET\` of the public API always pass.

Behind \`proxies\`, the address is the one that the proxy adds to \`X-Forwarded-For\`. Without that header nothing is counted.
A proxy reuses its connections, so a flooder behind it can delay enrolments, unsubscribes and services at the flooder's own address.

## What has no limit

- A party with many addresses gets many shares, and one that shares an address with others can crowd them out. An edge
  cannot tell a sealed batch from junk, so while central is away such a party can fill its queue. Senders then keep their events.
- Public reads, such as \`heads\`, \`headers\` and \`GET /api/records\`, have no rate limit. Nor do forged batches and calls over
  libp2p, or new HTTP connections, each of which may fail once. Enough of them keep a core busy, so limit each address's
  rate at a firewall or proxy.
- Answers from the operator's own services, which are the admin API and identity mapping, have a time limit but no size limit.`

/** The page of limits. Each figure in its tables is the constant that the code enforces. */
export function limitsReference(): string {
  return blocks(
    'This page lists every limit on what others can send to Pulse, and what happens past it.',
    ...LIMITS.map(({ title, note, rows }) =>
      blocks(`## ${title}`, note, table(['what', 'at most', 'past it'], rows)),
    ),
    EXPLANATIONS,
  )
}
